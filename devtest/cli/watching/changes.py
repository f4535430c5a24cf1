"""Tells whether a file that the last run read has changed.

The operating system's events only say when to look. What counts is the file's signature, as the run found it.
"""

import contextlib
import functools
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import watchfiles

from devtest.runner.process.watched_run import Opened, installed_folders, signature_of

_SOURCE_SUFFIXES = (".py", ".so", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp")
_QUIET_MILLISECONDS = 5
"""An editor's save is several events."""
_SECONDS_TO_SAVE = 0.1
"""Some editors remove the file first."""


@functools.lru_cache(maxsize=4096)
def _imported_modules(path: str, signature: object) -> frozenset[bytes]:
    """Those with a dot in their name, as their import lines give them."""
    lines = re.findall(rb"(?m)^\s*(?:from\s+(\S+)|import\s+(.*))", Path(path).read_bytes())
    return frozenset(re.findall(rb"\w+\.[\w.]+", b" ".join(map(b" ".join, lines))))


class Changes:
    """The descriptor `bell` becomes readable when it is time to call `find`."""

    def __init__(self, files: Sequence[str]) -> None:
        self._files = [os.path.abspath(each) for each in files]
        self._signatures: dict[str, object] = {}
        self._earlier: set[str] = set()
        self._written: set[str] = set()
        self._changed_in_last_run: set[str] = set()
        self._imports: dict[str, frozenset[bytes]] = {}
        self._is_running = False
        self._folders: set[str] = set()
        self.bell, self._ring = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._stop = threading.Event()
        self._listener: threading.Thread | None = None

    def begin_run(self) -> None:
        self._earlier, self._written = set(self._signatures), set()
        self._signatures = {each: signature_of(each) for each in self._files}
        self._is_running = True
        self._listen()

    def note(self, opened: Opened) -> None:
        if opened.is_written:
            self._written.add(opened.path)
        else:
            self._signatures.setdefault(opened.path, opened.signature)

    def end_run(self) -> str | None:
        """Returns a file that was saved after the run had read it."""
        changed = [path for path in self._changed() if signature_of(path) is not None and path not in self._written]
        # One that changes during every run is written by a program that the run starts.
        saved = next((path for path in changed if path not in self._changed_in_last_run), None)
        self._changed_in_last_run, self._is_running = set(changed), False
        # A run that failed early has not read all that matters.
        self._signatures = {path: signature_of(path) for path in self._earlier | self._signatures.keys()}
        self._listen()
        return saved

    def find(self) -> str | None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.bell, 2**16)
        for path in self._changed():
            if not self._is_running:
                if signature_of(path) is None:
                    time.sleep(_SECONDS_TO_SAVE)
                return path
            if path.endswith(_SOURCE_SUFFIXES) and path not in self._written and signature_of(path) is not None:
                return path
        return None

    def _changed(self) -> Iterator[str]:
        return (path for path, was in self._signatures.items() if signature_of(path) != was)

    def has_lost_an_import(self) -> bool:
        """Since the last call, in any of the user's modules."""
        before, self._imports, installed = self._imports, {}, installed_folders()
        for path in self._earlier | self._signatures.keys():
            if path.endswith(".py") and not path.startswith(installed) and path not in self._written:
                with contextlib.suppress(OSError):
                    self._imports[path] = _imported_modules(path, signature_of(path))
        return any(modules - self._imports.get(path, modules) for path, modules in before.items())

    def _listen(self) -> None:
        installed = installed_folders()
        paths = [each for each in self._signatures if not each.startswith(installed)]
        paths += list(map(os.path.realpath, paths))
        folders = set(filter(os.path.isdir, (each if os.path.isdir(each) else os.path.dirname(each) for each in paths)))
        if not folders <= self._folders:
            self.close()
            self._folders, self._stop = folders, threading.Event()
            self._listener = threading.Thread(target=self._ring_at_events, args=(folders, self._stop))
            self._listener.start()

    def _ring_at_events(self, folders: set[str], stop: threading.Event) -> None:
        timing = {"step": _QUIET_MILLISECONDS, "debounce": 10 * _QUIET_MILLISECONDS}
        # A folder may be gone already, or the system out of watches. Then changes are still found by polling.
        with contextlib.suppress(OSError):
            for _ in watchfiles.watch(*folders, watch_filter=None, recursive=False, stop_event=stop, **timing):  # type: ignore[arg-type]
                with contextlib.suppress(BlockingIOError):
                    os.write(self._ring, b"!")
        if not stop.is_set():
            self._folders = set()

    def close(self) -> None:
        self._stop.set()
        if self._listener:
            self._listener.join()
