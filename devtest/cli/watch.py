"""`devtest watch FILE... [FLAGS]`: runs test files again at every save, from a process that has imported torch."""

import argparse
import contextlib
import dataclasses
import os
import signal
from collections.abc import Iterator
from multiprocessing.connection import wait

from devtest.cases.source import Source
from devtest.cli.watching.changes import Changes
from devtest.cli.watching.preloading import Preloading
from devtest.request import Request, Script
from devtest.runner import flags
from devtest.runner.output.console import log
from devtest.runner.process.watched_run import Imported, Opened, SetsVariables
from devtest.settings import UsageError
from devtest.warm_process import Run

_POLL_SECONDS = 1.0
"""For installed packages, and for file systems that send no events."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="FILE... [FLAGS]", help="test files, then the flags of `python FILE`"
    )


def run(args: argparse.Namespace) -> int:
    files = [word for word in args.words if word.endswith(".py") and not word.startswith("-")]
    if not files:
        raise UsageError("name the test files to watch, as in `devtest watch softmax_test.py --test_dtypes=half`.")
    for file in files:
        if not os.path.isfile(file):
            raise UsageError(f"there is no test file {file}.")
    words = [word for word in args.words if word not in files]
    flags.parse(files, words)
    with contextlib.closing(Changes(files)) as changes, contextlib.closing(Preloading()) as preloading:
        try:
            _Watcher(files, words, changes, preloading).run_for_ever()
        except KeyboardInterrupt:
            log("")
    return 128 + signal.SIGINT


class _Watcher:
    def __init__(self, files: list[str], words: list[str], changes: Changes, preloading: Preloading) -> None:
        self._files, self._words, self._changes, self._preloading = files, words, changes, preloading

    def run_for_ever(self) -> None:
        while True:
            changed = self._run() or self._wait_for_change()
            what = "the list of modules in " if os.path.isdir(changed) else ""
            log(f"\ndevtest watch: {what}{os.path.relpath(changed)} has changed.")

    def _request(self) -> Request:
        """That of `python FILE`; or of `python -m devtest.runner FILE...`, where no one file calls `run_tests()`."""
        request = flags.parse(self._files, self._words)
        request = dataclasses.replace(request, settings=dataclasses.replace(request.settings, failed_first=True))
        file, (_, *path) = self._files[0], request.import_path
        # The run reports such errors.
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            if len(self._files) == 1 and Source(file).calls_run_tests:
                script, folder = Script((file, *self._words)), os.path.dirname(os.path.realpath(file))
                files = (os.path.abspath(file),)
                return dataclasses.replace(request, files=files, script=script, import_path=(folder, *path))
        return dataclasses.replace(request, import_path=(os.getcwd(), *path))

    def _run(self) -> str | None:
        """Returns the file whose change has cut the run short, if one has."""
        self._forget_if_an_import_is_gone()
        while True:
            self._changes.begin_run()
            with _stopping(self._preloading.start(self._request())) as running:
                end = self._follow(running)
            if not isinstance(end, SetsVariables):
                return end
            self._preloading.use_variables(end.environ)

    def _forget_if_an_import_is_gone(self) -> None:
        """A submodule that stayed imported would still work as an attribute of its package."""
        if self._changes.has_lost_an_import():
            self._preloading.forget()

    def _follow(self, running: Run) -> str | SetsVariables | None:
        while True:
            ready = wait([running.connection, self._changes.bell], _POLL_SECONDS)
            if running.connection not in ready:
                if changed := self._changes.find():
                    return changed
                continue
            try:
                message = running.connection.recv()
            except (EOFError, OSError):
                log("devtest watch: the run ended with no verdict.")
                message = 1
            match message:
                case Opened():
                    self._changes.note(message)
                case Imported(modules):
                    self._preloading.learn(modules)
                case SetsVariables():
                    return message
                case int():
                    return self._changes.end_run()

    def _wait_for_change(self) -> str:
        log("devtest watch: waiting for a change. Ctrl-C ends it.")
        self._forget_if_an_import_is_gone()
        self._preloading.prepare()
        while not (changed := self._changes.find() or self._preloading.changed_file()):
            wait([self._changes.bell], _POLL_SECONDS)
        return changed


@contextlib.contextmanager
def _stopping(running: Run) -> Iterator[Run]:
    """Leaves none of its processes behind."""
    try:
        yield running
    finally:
        with running.connection, contextlib.suppress(EOFError, OSError):
            os.kill(running.supervisor, signal.SIGTERM)
            while True:
                running.connection.recv()
