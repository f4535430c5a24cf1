"""The work of one process: import the test files, choose the cases, run them."""

import dataclasses
import faulthandler
import gc
import os
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from types import ModuleType

from absl import app, flags

from devtest import replay, settings, this_process
from devtest.cases import selection
from devtest.runner.engines.recorder import Recorder
from devtest.runner.gpus import leasing
from devtest.runner.planning import targets as routing
from devtest.runner.process import exiting
from devtest.runner.process.journal import CaseId, Ended, Journal, Refused, Started
from devtest.settings import UsageError

is_importing = False
"""True while the test files load, when a call of `run_tests` in one has nothing left to do."""


def work(sources: Sequence[str | ModuleType], arguments: Sequence[str], journal: Journal, stacks: int | None) -> None:
    """`stacks` is the supervisor's file for them, if there is one."""
    end = Ended()
    try:
        if stacks is not None:
            faulthandler.enable(stacks)
            exiting.write_lines_at_once()
        if target := settings.current().target:
            # Bazel runs a test on every core, where OpenMP's idle threads would spin and starve the others'.
            os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
            leasing.lease_for_target(target)
        end = _run(sources, arguments, journal, stacks)
    except UsageError as error:
        journal.write(Refused(_with_place(error, sources)))
    except (Exception, SystemExit):
        if journal.read().plan:
            raise
        journal.write(Refused(traceback.format_exc()))
    if stacks is not None and not end.wants_successor:
        journal.write(Started([CaseId("", "", "exit handlers")], time.monotonic()))
        exiting.run_exit_handlers()
    journal.write(end)


def _run(sources: Sequence[str | ModuleType], arguments: Sequence[str], journal: Journal, stacks: int | None) -> Ended:
    files = [each if isinstance(each, str) else getattr(each, "__file__", "") for each in sources]
    is_gtest = files[0].endswith(".bin")
    if not is_gtest:
        this_process.import_torch()
    if stacks is not None:
        this_process.crash_log, this_process.is_supervised = stacks, True
    this_process.is_selection_deferred = True
    selection.of(settings.current())
    if target := settings.current().target:
        routing.require_hardware(target)

    def parse_flags(words: Sequence[str] = arguments) -> None:
        _parse_remaining_flags(words)
        if stacks is not None:
            faulthandler.enable(stacks)

    recorder = Recorder(journal)
    if is_gtest:
        from devtest.runner.engines.gtest import engine as gtest_engine

        gtest_engine.run(files[0], arguments, parse_flags, recorder)
    else:
        _run_python(sources, files, parse_flags, recorder)
    return recorder.end or Ended()


def _run_python(
    sources: Sequence[str | ModuleType], files: Sequence[str], parse_flags: Callable[[], None], recorder: Recorder
) -> None:
    global is_importing
    from devtest.runner.engines import unittest_engine
    from devtest.runner.planning import loading, styles

    is_importing = True
    if any(map(styles.is_pytest_style, files)):
        from devtest.runner.engines.pytest import engine as pytest_engine

        pytest_engine.run(files, parse_flags, recorder)
        return
    modules = [loading.import_file(each) if isinstance(each, str) else each for each in sources]
    is_importing = False
    parse_flags()
    entries = recorder.plan(loading.find_cases(modules), sum(map(loading.count_absent, modules), Counter()))
    gc.freeze()
    unittest_engine.run(entries, recorder)


def _parse_remaining_flags(arguments: Sequence[str]) -> None:
    """Those of absl and of the test files. The words that remain name classes or tests."""
    names: list[str] = []

    def parse(argv: list[str]) -> list[str]:
        try:
            return list(flags.FLAGS(argv))
        except flags.Error as error:
            raise UsageError(f"{error} (see --help).") from None

    try:
        # It sets up absl's logging and runs the callbacks of app.call_after_init, then exits.
        app.run(lambda argv: names.extend(argv[1:]), [sys.argv[0], *arguments], flags_parser=parse)
    except SystemExit as exit:
        if exit.code:
            raise
    if names:
        current = settings.current()
        settings.use(dataclasses.replace(current, filters=(*current.filters, *map(replay.exact_filter, names))))


def _with_place(error: UsageError, sources: Sequence[str | ModuleType]) -> str:
    """The message, after the line of a test file that led to it."""
    files = tuple(each for each in sources if isinstance(each, str))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(files)]
    return f"{frames[-1].filename.rpartition('/')[2]}:{frames[-1].lineno}: {error}" if frames else str(error)
