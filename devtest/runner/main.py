"""The entry points: `run_tests()` at the end of a file, and `run_files` for Bazel. Neither imports torch."""

import atexit
import functools
import gc
import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from devtest import settings
from devtest.runner import flags, verdict, worker
from devtest.runner.output import console, junit
from devtest.runner.process import children as processes
from devtest.runner.process import exiting, supervisor
from devtest.runner.process.journal import CaseId, Journal, Refused
from devtest.settings import UsageError


def run_tests(argv: Sequence[str] | None = None) -> None:
    """Runs the cases of the file that Python was started on, and exits. `argv` is as `sys.argv`."""
    if not worker.is_importing:
        run_files([_main_module()], (sys.argv if argv is None else argv)[1:])


def _main_module() -> ModuleType:
    """cProfile and its like run a script under the name `__main__`, but keep that entry of sys.modules."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    script = next((frame.f_globals for frame in frames if frame.f_globals.get("__name__") == "__main__"), None)
    if script is not None and script is not vars(sys.modules["__main__"]):
        sys.modules["__main__"] = ModuleType("__main__")
        vars(sys.modules["__main__"]).update(script)
    return sys.modules["__main__"]


def run_files(sources: Sequence[str | ModuleType], arguments: Sequence[str]) -> NoReturn:
    """Each source is a path, or a file that is already imported."""
    start = time.perf_counter()
    gc.freeze()
    journal, stopped_because, has_run_exit_handlers = Journal(), "", False
    _touch("TEST_SHARD_STATUS_FILE")
    unfinished = _touch("TEST_PREMATURE_EXIT_FILE")
    try:
        work = functools.partial(worker.work, sources, flags.parse_ours(arguments))
    except UsageError as error:
        settings.use(settings.Settings())
        journal.write(Refused(str(error)))
    else:
        supervisor.become_worker_if_asked(work)
        if _can_supervise(sources):
            running = supervisor.Supervisor(work, journal)
            stopped_because = running.run()
            has_run_exit_handlers = running.has_run_exit_handlers
        else:
            work(journal, None)
    exit_code = _conclude(sources, journal, stopped_because, time.perf_counter() - start)
    if unfinished:
        unfinished.unlink()
    if has_run_exit_handlers:
        if not exiting.would_be_caught(sys._getframe(1)):
            exiting.exit_at_once(exit_code)
        _forget_exit_handlers()
    sys.exit(exit_code)


def _forget_exit_handlers() -> None:
    atexit._clear()
    # One of them would have switched off the finalizers, which fail if they run while Python shuts down.
    weakref.finalize._shutdown = True  # type: ignore[attr-defined]


def _can_supervise(sources: Sequence[str | ModuleType]) -> bool:
    # A notebook, or a script read from standard input, cannot be started again.
    is_file = all(isinstance(each, str) or os.path.isfile(getattr(each, "__file__", "")) for each in sources)
    return is_file and threading.current_thread() is threading.main_thread() and not processes.is_being_watched()


def _touch(variable: str) -> Path | None:
    """Creates a file of Bazel's protocol, and keeps the processes that cases start from doing the same."""
    if not (name := os.environ.pop(variable, None)):
        return None
    Path(name).touch()
    return Path(name)


def _conclude(sources: Sequence[str | ModuleType], journal: Journal, stopped_because: str, seconds: float) -> int:
    current, progress = settings.current(), journal.read()
    file = os.path.relpath(sources[0] if isinstance(sources[0], str) else getattr(sources[0], "__file__", "__main__"))
    label = current.target.label if current.target else ""
    judged = verdict.judge(progress, current, CaseId(file, "", label or file), stopped_because)
    notes = [*(progress.plan.notes if progress.plan else ()), *judged.warnings]
    if progress.refusal:
        console.log(f"devtest: {progress.refusal}")
    elif not current.list_only or not progress.plan:
        for note in notes:
            console.log(f"devtest: {note}")
        console.log(console.summary(judged.results, seconds))
    if judged.warnings and (warnings_file := os.environ.get("TEST_WARNINGS_OUTPUT_FILE")):
        with open(warnings_file, "a") as warnings:
            warnings.writelines(f"{warning}\n" for warning in judged.warnings)
    if current.xml_file:
        about_run = [("seed", current.seed), ("target", label), *(("warning", each) for each in notes)]
        junit.write(current.xml_file, label or file, judged.results, about_run)
    return judged.exit_code
