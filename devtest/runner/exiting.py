"""Ends a process without taking Python and torch apart, which takes longer than most test files do."""

import contextlib
import ctypes
import dis
import gc
import io
import os
import stat
import sys
from os import _exit  # The real one, even while a case has replaced it.
from types import FrameType
from typing import NoReturn


def flush_files() -> None:
    """Python's and C's, as an orderly exit would."""
    files: list[object] = [sys.stdout, sys.stderr, sys.__stdout__]
    if any(map(_is_file_being_written, map(int, os.listdir("/proc/self/fd")))):
        gc.unfreeze()
        files += [
            each for each in gc.get_objects() if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
        ]
        gc.freeze()
    for file in files:
        with contextlib.suppress(Exception):
            file.flush()  # type: ignore[attr-defined]
    ctypes.CDLL(None).fflush(None)


def _is_file_being_written(descriptor: int) -> bool:
    with contextlib.suppress(OSError):
        found = os.fstat(descriptor)
        is_named_file = descriptor > 2 and stat.S_ISREG(found.st_mode) and found.st_nlink > 0
        return is_named_file and bool(os.lstat(f"/proc/self/fd/{descriptor}").st_mode & stat.S_IWUSR)
    return False


def exit_at_once(status: int) -> NoReturn:
    flush_files()
    _exit(status)


def would_be_caught(frame: FrameType | None) -> bool:
    """Whether an exception raised in `frame` would meet a `try` or a `with` on its way out."""
    while frame:
        handlers = dis.Bytecode(frame.f_code).exception_entries  # type: ignore[attr-defined]
        if any(handler.start <= frame.f_lasti < handler.end for handler in handlers):
            return True
        frame = frame.f_back
    return False
