"""Runs cases in worker processes, so that a crash or a hang fails the case that caused it and no other."""

import atexit
import contextlib
import os
import select
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from typing import NoReturn

from devtest import settings
from devtest.runner.output import console
from devtest.runner.process import children as processes
from devtest.runner.process import exiting
from devtest.runner.process.journal import Ended, Journal, Progress, Result, Status
from devtest.runner.process.stacks import Stacks

MAX_CRASHES = 10

Work = Callable[[Journal, int], None]
"""Runs the cases that have no result yet. Takes the file descriptor for stacks, and ends by writing `Ended`."""

_WORKER_VARIABLE = "DEVTEST_WORKER"
# Often enough that little of the journal is left to read when the worker ends.
_POLL_SECONDS = 0.1
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def become_worker_if_asked(work: Work) -> None:
    """Does not return in a process that a supervisor has started again."""
    if descriptors := os.environ.pop(_WORKER_VARIABLE, None):
        journal, stacks = map(int, descriptors.split())
        _be_worker(work, Journal(journal), Stacks(stacks), owns_exit_handlers=True)


def _be_worker(work: Work, journal: Journal, stacks: Stacks, owns_exit_handlers: bool) -> NoReturn:
    status = 1
    try:
        processes.die_with_parent()
        stacks.answer_signals()
        if not owns_exit_handlers:
            atexit._clear()
        work(journal, stacks.descriptor)
        status = 0
    except KeyboardInterrupt:
        pass
    except BaseException:
        os.write(stacks.descriptor, traceback.format_exc().encode(errors="replace"))
    finally:
        exiting.exit_at_once(status)


class Supervisor:
    def __init__(self, work: Work, journal: Journal) -> None:
        self._work, self._journal = work, journal
        self._stacks = Stacks()
        self._stop_signal: int | None = None
        self._spared = processes.children()
        self._handlers: dict[int, object] = {}
        self._alarm = -1
        self.has_run_exit_handlers = False

    def run(self) -> str:
        """Returns why it stopped early, if it did."""
        processes.adopt_orphans()
        crashes = 0
        with self._catching_signals():
            while True:
                done_before = len(self._journal.read().results)
                crash = self._run_worker()
                progress = self._journal.read()
                blamed = progress.running.blamed if progress.running else []
                if crash:
                    self._blame(crash)
                if self._stop_signal:
                    return _interruption(self._stop_signal)
                if crash and not blamed:
                    return crash.partition("\n")[0]
                end = progress.end or Ended(wants_successor=True, is_crash=True)
                if not end.wants_successor or not _has_work_left(progress):
                    return ""
                crashes += end.is_crash
                if crashes >= MAX_CRASHES:
                    return f"the run stopped after {MAX_CRASHES} crashes"
                if len(progress.results) == done_before:
                    return "a fresh process finished no case"

    def _run_worker(self) -> str:
        """Returns how it crashed, with its stack, if it did."""
        self._journal.read().end = None
        self._stacks.clear()
        pid = processes.fork(self._forked)
        was_forked = pid is not None
        if pid is None:
            descriptors = (self._journal.descriptor, self._stacks.descriptor)
            # Every worker must make the same cases of a set.
            environ = {"PYTHONHASHSEED": "0", **os.environ, _WORKER_VARIABLE: " ".join(map(str, descriptors))}
            pid = processes.start_again(environ, descriptors)
        status, cause = self._wait(pid)
        processes.kill_children(self._spared)
        self._journal.drop_unfinished_event()
        end = self._journal.read().end
        if end and not status and not cause:
            self.has_run_exit_handlers = was_forked and not self._spared and not end.wants_successor
            return ""
        return f"{cause or processes.describe_exit(status)}\n{self._stacks.of_the_case()}".strip()

    def _forked(self) -> NoReturn:
        self._restore_signals()
        # The exit handlers that wait for processes started at import work only in their parent.
        _be_worker(self._work, self._journal, self._stacks, owns_exit_handlers=not self._spared)

    def _wait(self, pid: int) -> tuple[int, str]:
        """The worker's wait status, and why it had to be killed, if it had."""
        limit, cause = settings.current().case_timeout, ""
        excused = None
        while True:
            finished, status = os.waitpid(pid, 0 if cause else os.WNOHANG)
            if finished:
                return status, _interruption(self._stop_signal) if self._stop_signal else cause
            if select.select([self._alarm], [], [], _POLL_SECONDS)[0]:
                os.read(self._alarm, 4096)
            running = self._journal.read().running
            if self._stop_signal:
                cause = _interruption(self._stop_signal)
                self._stacks.ask(pid)
            elif running and running is not excused and time.monotonic() - running.at > limit:
                self._stacks.clear()
                if "/pdb.py" in self._stacks.ask(pid):
                    excused = running
                else:
                    cause = f"it hung: still running after {limit:g} s (--test_case_timeout sets the limit)"
            if cause:
                os.kill(pid, signal.SIGKILL)

    def _blame(self, crash: str) -> None:
        running = self._journal.read().running
        message = crash.partition("\n")[0]
        if not running:
            console.log(crash)
            return
        for case in running.blamed:
            result = Result(case, Status.ERROR, time.monotonic() - running.at, message, crash)
            self._journal.write(result)
            console.log_result(result if case is running.blamed[0] else result._replace(details=""))
        self._journal.read()

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        def note(number: int, _: object) -> None:
            if number != signal.SIGCHLD:
                self._stop_signal = number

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


def _interruption(number: int) -> str:
    name = signal.Signals(number).name
    return f"the run was stopped by {name}" + " (as Bazel does at a timeout)" * (number == signal.SIGTERM)
