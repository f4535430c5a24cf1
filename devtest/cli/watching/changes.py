"""Tells whether a file that the last run read has changed.

The operating system's events only say when to look. What counts is the file's signature, as the run found it.
"""

import contextlib
import os
import threading
from collections.abc import Sequence

import watchfiles

from devtest.runner.process.watched_run import Opened, installed_folders, signature_of

_SOURCE_SUFFIXES = (".py", ".so", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp")
_QUIET_MILLISECONDS = 5
"""An editor's save is several events."""


class Changes:
    """The descriptor `bell` becomes readable when it is time to call `find`."""

    def __init__(self, files: Sequence[str]) -> None:
        self._files = [os.path.abspath(each) for each in files]
        self._signatures: dict[str, object] = {}
        self._earlier: set[str] = set()
        self._written: set[str] = set()
        self._is_running = False
        self._folders: set[str] = set()
        self.bell, self._ring = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._stop = threading.Event()
        self._listener: threading.Thread | None = None

    def begin_run(self) -> None:
        self._earlier = set(self._signatures)
        self._signatures = {each: signature_of(each) for each in self._files}
        self._is_running = True
        self._listen()

    def note(self, opened: Opened) -> None:
        if opened.is_written and opened.path not in self._files:
            self._written.add(opened.path)
            self._signatures.pop(opened.path, None)
        elif opened.path not in self._written:
            self._signatures.setdefault(opened.path, opened.signature)

    def end_run(self) -> str | None:
        """Returns a source that was saved while it ran."""
        changed, self._is_running = self.find(), False
        # A run that failed early has not read all that matters. And its own programs may have changed any data.
        for path in (self._earlier | self._signatures.keys()) - self._written:
            signature = signature_of(path)
            if signature is None or path not in self._signatures or not path.endswith(_SOURCE_SUFFIXES):
                self._signatures[path] = signature
        self._listen()
        return changed

    def find(self) -> str | None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.bell, 2**16)
        for path, was in self._signatures.items():
            if self._is_running and not path.endswith(_SOURCE_SUFFIXES):
                continue
            # One that is gone may be in the middle of a save, or the run's own.
            if signature_of(path) not in (was, None):
                return path
        return None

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
