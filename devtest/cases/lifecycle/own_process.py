"""Runs a case in processes of its own: one for `isolated`, several for `ranks`. Every runner comes here."""

import atexit
import contextlib
import dataclasses
import functools
import os
import signal
import tempfile
import time
import unittest
from collections.abc import Collection, Sequence
from multiprocessing.connection import wait
from pathlib import Path

from devtest import settings, this_process
from devtest.cases.case import Case
from devtest.hardware import registry
from devtest.request import Order, Rank, Request
from devtest.results import UNEXPECTED_PASS, CaseId, Result, Status
from devtest.warm_process import Job, Run, WarmProcess

__unittest = __tracebackhide__ = True

_SKIP_PATIENCE_SECONDS = 2.0
"""How long the others may go on after a rank has skipped, before its exit frees those that wait for it."""
_EXIT_PATIENCE_SECONDS = 5.0


class FailedInOwnProcess(AssertionError):
    pass


def is_needed(case: Case) -> bool:
    marks, request = case.test.marks, this_process.runner.request
    return bool(marks.isolated or marks.ranks) and not (request and request.rank)


def run(request: Request, name: CaseId, case: Case) -> Result:
    """`request` says how to load the file that holds the case."""
    start, marks, pool = time.perf_counter(), case.test.marks, _pool(os.getpid())
    jobs = _jobs(request, case)
    try:
        ranks = pool.start(jobs) if marks.isolated else pool.take(jobs)
    except (EOFError, OSError):
        return Result(name, Status.ERROR, message="its own process could not start: see the log above")
    results: dict[int, Result] = {}
    is_reusable = False
    try:
        with tempfile.TemporaryDirectory(prefix="devtest-ranks-") as folder:
            for each in ranks:
                _send(each, Order(name, settings.current().seed, Path(folder) if marks.ranks else None))
            is_reusable = _collect(ranks, name, results) and not marks.isolated
    finally:
        if is_reusable:
            pool.keep(jobs, ranks)
        else:
            _end(ranks, busy=[number for number in range(len(ranks)) if number not in results])
    return _combined(results, len(ranks))._replace(case=name, seconds=time.perf_counter() - start)


def raise_as(result: Result) -> None:
    """For runners that take an outcome only as an exception. An expected failure is raised as a failure."""
    if result.status is Status.SKIPPED:
        raise unittest.SkipTest(result.message)
    if result.status is not Status.PASSED:
        raise FailedInOwnProcess(f"{result.message}\n\n{result.details}".strip())


def _jobs(request: Request, case: Case) -> list[Job]:
    current, size = settings.current(), case.test.marks.ranks or 1
    # They work within this process's GPU slots, and run what they are told to.
    theirs = dataclasses.replace(current, gpu_slots=0, filters=(), xml_file=None, repeat=1, fail_fast=False)
    # The seed of the import is the run's first. Several debuggers could not share the terminal.
    theirs = dataclasses.replace(theirs, seed=request.settings.seed, post_mortem=current.post_mortem and size == 1)
    request = dataclasses.replace(request, settings=theirs, arguments=current.file_flags)
    devices = registry.backends()["cuda"].devices() if case.home == "cuda" and not registry.problem("cuda") else ()
    gpus = [int(device.partition(":")[2]) for device in devices if device.startswith("cuda:")]
    ranks = [Rank(number, size, (*gpus[number:], *gpus[:number])) for number in range(size)]
    environ = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return [Job(dataclasses.replace(request, rank=each), environ, bool(this_process.tell_watcher)) for each in ranks]


class _Pool:
    """The warm process that ranks are forked from, and the ranks of the last case, if that left them fit for more."""

    def __init__(self) -> None:
        self._warm: WarmProcess | None = None
        self._idle: list[Run] = []
        self._idle_jobs: Sequence[Job] = ()

    def start(self, jobs: Sequence[Job]) -> list[Run]:
        if not (self._warm and self._warm.is_alive):
            self._warm = WarmProcess()
        removed = dict.fromkeys(self._warm.variables)
        return [self._warm.start(job._replace(environ={**removed, **job.environ})) for job in jobs]

    def take(self, jobs: Sequence[Job]) -> list[Run]:
        idle, self._idle = self._idle, []
        if idle and jobs == self._idle_jobs and not wait([each.connection for each in idle], 0):
            return idle
        _end(idle)
        return self.start(jobs)

    def keep(self, jobs: Sequence[Job], ranks: list[Run]) -> None:
        self._idle_jobs, self._idle = jobs, ranks

    def close(self, pid: int) -> None:
        if self._warm and pid == os.getpid():
            _end(self._idle)
            self._warm.close()


@functools.cache
def _pool(pid: int) -> _Pool:
    pool = _Pool()
    atexit.register(pool.close, pid)
    return pool


def _collect(ranks: Sequence[Run], name: CaseId, results: dict[int, Result]) -> bool:
    """Fills `results` by rank, in the order of their arrival. Returns whether the ranks are fit for another case."""
    waiting = {each.connection: number for number, each in enumerate(ranks)}
    is_stopping = False
    skipped: list[Run] = []
    while waiting:
        if not (ready := wait(list(waiting), _SKIP_PATIENCE_SECONDS if skipped else None)):
            while skipped:
                _send(skipped.pop(), None)
        for connection in filter(ready.__contains__, list(waiting)):
            try:
                result = connection.recv()
            except (EOFError, OSError):
                status = Status.NOT_RUN if is_stopping else Status.ERROR
                result = Result(name, status, message="its process ended with no result")
            if this_process.tell_watcher and not isinstance(result, Result):
                this_process.tell_watcher(result)
                continue
            results[number := waiting.pop(connection)] = result
            if result.status is Status.SKIPPED:
                skipped.append(ranks[number])
            elif _ends_the_case(result) and not is_stopping:
                is_stopping = True
                for other in waiting.values():
                    _stop(ranks[other])
    return {each.status for each in results.values()} in ({Status.PASSED}, {Status.SKIPPED})


def _ends_the_case(result: Result) -> bool:
    return result.status not in (Status.PASSED, Status.SKIPPED) and result.message != UNEXPECTED_PASS


def _send(rank: Run, order: Order | None) -> None:
    """None asks it to exit. One that has died says why when its result is read."""
    with contextlib.suppress(OSError):
        rank.connection.send(order)


def _stop(rank: Run) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(rank.supervisor, signal.SIGTERM)


def _end(ranks: Sequence[Run], busy: Collection[int] = ()) -> None:
    """Returns once all of their processes have ended."""
    for number, each in enumerate(ranks):
        _stop(each) if number in busy else _send(each, None)
    for each in ranks:
        with each.connection, contextlib.suppress(EOFError, OSError):
            while True:
                if not each.connection.poll(_EXIT_PATIENCE_SECONDS):
                    _stop(each)
                each.connection.recv()


def _combined(results: dict[int, Result], size: int) -> Result:
    """One result for all ranks, with the cause first: a crash makes the others fail, and may be reported after them."""

    def precedence(number: int) -> int:
        result = results[number]
        if result.status in (Status.FAILED, Status.ERROR) and _ends_the_case(result):
            return 0 if result.is_crash else 1
        order = [Status.EXPECTED_FAILURE, Status.NOT_RUN, Status.FAILED, Status.SKIPPED, Status.PASSED]
        return 2 + order.index(result.status)

    numbers = sorted(results, key=precedence)
    first = results[numbers[0]]._replace(is_crash=False)
    properties = {name: value for each in numbers[::-1] for name, value in (results[each].properties or {}).items()}
    if size == 1 or first.status is Status.PASSED:
        return first._replace(properties=properties)
    if not first.status.is_bad:
        is_shared = all(each.status is first.status for each in results.values())
        message = first.message if is_shared else f"rank {numbers[0]}: {first.message}"
        return first._replace(message=message, properties=properties)
    details = "\n".join(_account_of(number, results[number]) for number in numbers)
    if settings.current().post_mortem:
        details += "\nNo debugger opens for several ranks: call torch.distributed.breakpoint(rank) in the test."
    return first._replace(message=f"rank {numbers[0]}: {first.message}", details=details, properties=properties)


def _account_of(number: int, result: Result) -> str:
    if result.status is Status.NOT_RUN:
        stack = result.details.partition("\n")[2]
        return f"== rank {number} was still running, and was stopped\n{stack}\n"
    return f"== rank {number}: {result.status}\n{result.details or result.message}"
