"""The work of one process: import the test files, choose the cases, run them."""

import atexit
import dataclasses
import faulthandler
import gc
import os
import pickle
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from types import ModuleType
from typing import NamedTuple, NoReturn

from devtest import settings, this_process
from devtest.cases import selection, source
from devtest.request import Request
from devtest.results import CaseId
from devtest.runner import flags
from devtest.runner.bazel import line_coverage, outside_imports
from devtest.runner.engines.recorder import Recorder
from devtest.runner.planning import gpu_leases, loading, targets
from devtest.runner.process import children, exiting
from devtest.runner.process.journal import Ended, Journal, ParsedFlags, Refused, Started, Waiting
from devtest.runner.process.stacks import Stacks
from devtest.runner.sanitizers import reports
from devtest.settings import UsageError


class Inherited(NamedTuple):
    """What a worker gets from the process that forks it, besides the request."""

    module: ModuleType | None = None
    """The script, if it has already run as far as `run_tests()`."""
    exit_handlers: bool = False
    """Whether the worker is to run that process's exit handlers in its place."""
    orders: Connection | None = None
    """From which a rank takes its cases."""
    on_imported: Callable[[], None] | None = None
    """For `devtest watch`."""
    can_fork: bool = True
    """False if threads are missing that the process believes it has."""


def main(journal: int, stacks: int, request_file: int, *orders: int) -> NoReturn:
    """Of a worker that could not be forked."""
    request: Request = pickle.loads(os.pread(request_file, os.fstat(request_file).st_size, 0))
    os.chdir(request.folder)
    inherited = Inherited(exit_handlers=True, orders=Connection(orders[0]) if orders else None)
    Worker(request, Journal(journal), Stacks(stacks), inherited).run_and_exit()


class Worker:
    """Runs the cases that have no result yet. `stacks` is the supervisor's, if there is one."""

    def __init__(self, request: Request, journal: Journal, stacks: Stacks | None, inherited: Inherited) -> None:
        self._request, self._journal, self._stacks, self._inherited = request, journal, stacks, inherited

    def run_and_exit(self) -> NoReturn:
        assert self._stacks
        children.die_with_parent()
        self._stacks.answer_signals()
        faulthandler.enable(self._stacks.descriptor)
        exiting.write_lines_at_once()
        if not self._inherited.exit_handlers:
            atexit._clear()
        self._exit_after(self.run)

    def run(self) -> None:
        self._end_after(self._start)

    def _exit_after(self, work: Callable[[], None]) -> NoReturn:
        assert self._stacks
        status = 1
        try:
            work()
            status = 0
        except KeyboardInterrupt:
            pass
        except BaseException:
            os.write(self._stacks.descriptor, traceback.format_exc().encode(errors="replace"))
        finally:
            exiting.exit_at_once(status)

    def _end_after(self, work: Callable[[], Ended | None]) -> None:
        end = Ended()
        try:
            end = work() or end
            outside_imports.check()
        except flags.ShowedHelp as showed:
            end = Ended(exit_code=int(showed.code or 0))
        except UsageError as error:
            self._journal.write(Refused(self._with_place(error)))
        except (Exception, SystemExit):
            if (progress := self._journal.read()).plan or (progress.running and progress.running.blamed):
                raise
            self._journal.write(Refused(_without_runner_frames()))
        if self._stacks and not end.wants_successor:
            self._journal.write(Started([CaseId("", "", "exit handlers")], time.monotonic()))
            exiting.run_exit_handlers()
        if line_coverage.is_wanted():
            line_coverage.save()
        self._journal.write(end)

    def _start(self) -> Ended | None:
        request, stacks = self._request, self._stacks
        current = settings.use(request.settings)
        this_process.runner = this_process.Runner(
            "devtest", request, bool(stacks), stacks.descriptor if stacks else 2, on_run_tests=lambda: None
        )
        if current.target and not request.rank:
            # Bazel runs a test on every core, where OpenMP's idle threads would spin and starve the others'.
            os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
            gpu_leases.lease_for_target(current.target, lambda what: self._journal.write(Waiting(what)))
        if not request.files[0].endswith(".bin"):
            this_process.import_torch()
        reports.send_ubsan_reports_to_the_folder()
        if line_coverage.is_wanted():
            line_coverage.start()
        selection.of(current)
        if current.target and not request.rank:
            targets.require_hardware(current.target)
        if request.files[0].endswith(".bin"):
            return self._run_gtest()
        if not self._inherited.module:
            from devtest.cases.lifecycle import seeding

            # Parameters that are drawn at import are then the same in every shard and worker.
            seeding.seed_all(settings.seed_for("import"))
        if request.script and not self._inherited.module:
            return self._run_script()
        return self._run_python(self._inherited.module)

    def _run_script(self) -> NoReturn:
        """Its `run_tests()` goes on from here, inside whatever the script has set up around that call."""
        assert self._request.script
        runner = this_process.runner

        def go_on() -> NoReturn:
            this_process.runner = runner
            self._exit_after(lambda: self._end_after(lambda: self._run_python(loading.main_module())))

        this_process.runner = dataclasses.replace(runner, on_run_tests=go_on)
        loading.run_as_main(self._request.files[0], self._request.script)
        raise UsageError(f"{self._request.files[0]} ended without calling run_tests().")

    def _recorder(self) -> Recorder:
        if not self._inherited.orders:
            return Recorder(self._journal)
        from devtest.runner.engines.rank_recorder import RankRecorder

        return RankRecorder(self._journal, self._inherited.orders)

    def _run_gtest(self) -> Ended | None:
        from devtest.runner.engines.gtest import engine

        recorder = self._recorder()
        engine.run(self._request.files[0], self._request.arguments, self._parse_flags, recorder)
        return recorder.end

    def _run_python(self, script: ModuleType | None) -> Ended | None:
        from devtest.runner.engines import unittest_engine
        from devtest.runner.planning import discovery

        request, recorder = self._request, self._recorder()
        written = filter(None, map(source.of, request.files))
        if request.pytest_options is not None or any(each.is_pytest_style for each in written):
            from devtest.runner.engines.pytest import engine

            engine.run(request, lambda: self._parse_flags(request.arguments), recorder)
            return recorder.end
        modules = [script] if script else list(map(loading.import_file, request.files))
        self._parse_flags(request.arguments)
        absent = sum(map(discovery.count_absent, modules), Counter[str]())
        for batch in recorder.batches(discovery.find_cases(modules), absent):
            gc.freeze()
            unittest_engine.run(batch, recorder)
        return recorder.end

    def _parse_flags(self, arguments: Sequence[str]) -> None:
        """Once the files are imported."""
        if self._inherited.on_imported:
            self._inherited.on_imported()
        flags.parse_the_rest(arguments)
        self._journal.write(ParsedFlags(settings.current().file_flags))
        if self._stacks:
            faulthandler.enable(self._stacks.descriptor)  # absl has pointed it at the log.

    def _with_place(self, error: UsageError) -> str:
        """The message, after the line of a test file that led to it."""
        files = () if self._inherited.module else self._request.files
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename.endswith(files)]
        return f"{frames[-1].filename.rpartition('/')[2]}:{frames[-1].lineno}: {error}" if frames else str(error)


def _without_runner_frames() -> str:
    """The traceback of the error being handled, from the first frame that is not the runner's or an importer's."""
    error = sys.exception()
    assert error
    start = error.__traceback__
    while start and str(start.tb_frame.f_globals.get("__name__")).startswith(("devtest.runner", "importlib", "runpy")):
        start = start.tb_next
    is_in_a_test_file = start or isinstance(error, SyntaxError)
    return "".join(traceback.format_exception(type(error), error, start if is_in_a_test_file else error.__traceback__))
