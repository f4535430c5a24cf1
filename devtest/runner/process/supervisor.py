"""Runs cases in worker processes, so that a crash or a hang fails the case that caused it and no other."""

import contextlib
import dataclasses
import os
import pickle
import select
import signal
import time
from collections.abc import Iterator
from typing import NoReturn

from devtest import settings, warm_process
from devtest.request import Request
from devtest.results import Result, Status
from devtest.runner.output import console
from devtest.runner.process import children
from devtest.runner.process.journal import Ended, Journal, Progress
from devtest.runner.process.stacks import Stacks
from devtest.runner.worker import Inherited, Worker

MAX_CRASHES = 10

# Often enough that little of the journal is left to read when the worker ends.
_POLL_SECONDS = 0.1
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Supervisor:
    max_crashes: float = MAX_CRASHES

    def __init__(self, request: Request, journal: Journal, inherited: Inherited) -> None:
        self._request, self._journal, self._inherited = request, journal, inherited
        self._stacks = Stacks()
        self._stop_signal: int | None = None
        self._spared = children.children()
        self._handlers: dict[int, object] = {}
        self._alarm = -1
        self.has_run_exit_handlers = False
        self.has_stopped_a_worker = False
        """Whether a signal made it kill one that was still alive."""

    @property
    def was_replaced(self) -> bool:
        """Whether `devtest watch` has stopped the run for a newer one, so that nobody wants its verdict."""
        return self._stop_signal == signal.SIGTERM and bool(self._inherited.on_imported)

    def run(self) -> str:
        """Starts workers until every case has a result. Returns why it stopped early, if it did."""
        crashes = 0
        with self._in_charge():
            while True:
                done_before = len(self._journal.read().results)
                crash = self._run_worker()
                progress = self._journal.read()
                blamed = progress.running.blamed if progress.running else []
                if crash and not self.was_replaced:
                    self._blame(crash)
                if self._stop_signal:
                    return self._interruption()
                if crash and not blamed:
                    return crash.partition("\n")[0]
                end = progress.end or Ended(wants_successor=True, is_crash=True)
                if not end.wants_successor or not _has_work_left(progress):
                    return ""
                crashes += end.is_crash
                if crashes >= self.max_crashes:
                    return f"the run stopped after {crashes} crashes"
                if len(progress.results) == done_before:
                    return "a fresh process finished no case"

    def run_one_worker(self) -> str:
        """Returns how it crashed, with its stack, if it did."""
        with self._in_charge():
            return self._run_worker()

    def _run_worker(self) -> str:
        self._journal.read().end = None
        self._stacks.clear()
        forked = children.fork(self._forked) if self._inherited.can_fork else None
        status, cause = self._wait(forked or self._start_python())
        children.kill_children(self._spared)
        self._journal.drop_unfinished_event()
        end = self._journal.read().end
        if end and not status and not cause:
            self.has_run_exit_handlers = bool(forked) and self._inherited.exit_handlers and not end.wants_successor
            return ""
        return f"{cause or children.describe_exit(status)}\n{self._stacks.of_the_case()}".strip()

    def _forked(self) -> NoReturn:
        self._restore_signals()
        Worker(self._request, self._journal, self._stacks, self._inherited).run_and_exit()

    def _start_python(self) -> int:
        """Hands the request to a new interpreter, which loads the files itself."""
        with open(children.memory_file("devtest-request"), "wb") as request:
            pickle.dump(self._request, request)
            request.flush()
            descriptors = [self._journal.descriptor, self._stacks.descriptor, request.fileno()]
            if self._inherited.orders:
                descriptors.append(self._inherited.orders.fileno())
            process = warm_process.start_python("devtest.runner.worker", descriptors)
        process.returncode = 0  # `_wait` waits for it.
        return process.pid

    def _wait(self, pid: int) -> tuple[int, str]:
        """The worker's wait status, and why it had to be killed, if it had."""
        limit, excused = settings.current().case_timeout, None
        while True:
            finished, status = os.waitpid(pid, os.WNOHANG)
            if finished:
                # A terminal and Bazel signal the whole process group.
                return status, self._interruption() if self._stop_signal and not self._request.rank else ""
            self._sleep()
            running = self._journal.read().running
            if self._stop_signal:
                return self._stop(pid)
            if running and running is not excused and time.monotonic() - running.at > limit + running.grace:
                self._stacks.clear()
                if "/pdb.py" not in self._stacks.ask(pid):
                    return _kill(pid), f"it hung: still running after {limit:g} s (--test_case_timeout sets the limit)"
                excused = running

    def _sleep(self) -> None:
        """Briefly, or until a signal comes."""
        if select.select([self._alarm], [], [], _POLL_SECONDS)[0]:
            os.read(self._alarm, 4096)

    def _stop(self, pid: int) -> tuple[int, str]:
        if not self.was_replaced:
            self._stacks.ask(pid)
        finished, status = os.waitpid(pid, os.WNOHANG)
        if not finished:
            status = _kill(pid)
        # A rank that was dying when it was stopped is the cause of the others' failures.
        if self._request.rank and (finished or os.waitstatus_to_exitcode(status) != -signal.SIGKILL):
            return status, ""
        self.has_stopped_a_worker = True
        return status, self._interruption()

    def _interruption(self) -> str:
        text = f"the run was stopped by {signal.Signals(self._stop_signal or 0).name}"
        if self._stop_signal == signal.SIGTERM:
            text += " (as Bazel does at a timeout)"
        return f"{text} while waiting for {what}" if (what := self._journal.read().waiting_for) else text

    def _blame(self, crash: str) -> None:
        running = self._journal.read().running
        message = crash.partition("\n")[0]
        if not running:
            console.log(crash)
            return
        # For the replay command.
        settings.use(dataclasses.replace(settings.current(), file_flags=self._journal.read().file_flags))
        for case in running.blamed:
            result = Result(case, Status.ERROR, time.monotonic() - running.at, message, crash, is_crash=True)
            self._journal.write(result)
            console.log_result(result if case is running.blamed[0] else result._replace(details=""))
        self._journal.read()

    @contextlib.contextmanager
    def _in_charge(self) -> Iterator[None]:
        """Catches signals, and adopts whatever a worker leaves running."""

        def note(number: int, _: object) -> None:
            if number != signal.SIGCHLD:
                self._stop_signal = number

        children.adopt_orphans()
        self._alarm, ring = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(ring)
        wanted = [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
        self._handlers = {number: signal.signal(number, note) for number in (*wanted, signal.SIGCHLD)}
        try:
            yield
        finally:
            self._restore_signals()
            os.close(self._alarm)
            os.close(ring)

    def _restore_signals(self) -> None:
        signal.set_wakeup_fd(-1)
        for number, handler in self._handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)  # type: ignore[arg-type]


def _has_work_left(progress: Progress) -> bool:
    if settings.current().fail_fast and any(each.status.is_bad for each in progress.results.values()):
        return False
    return bool(progress.plan and any(case not in progress.results for case in progress.plan.cases))


def _kill(pid: int) -> int:
    os.kill(pid, signal.SIGKILL)
    return os.waitpid(pid, 0)[1]
