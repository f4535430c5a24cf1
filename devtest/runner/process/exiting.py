"""Ends a process without taking Python and torch apart, which takes longer than most test files do."""

import atexit
import contextlib
import ctypes
import gc
import io
import multiprocessing.util
import os
import stat
import sys
from os import _exit  # The real one, even while a case has replaced it.
from typing import NoReturn

_LINE_BUFFERED = 1


def write_lines_at_once() -> None:
    """So that what a case printed outlives its crash."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    libc = ctypes.CDLL(None)
    libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _LINE_BUFFERED, ctypes.c_size_t(0))


def run_exit_handlers() -> None:
    """As `multiprocessing` does in a forked process, except that nothing waits for what a case has left running."""
    # After the users' handlers and before the one that joins children.
    multiprocessing.util.Finalize(None, _kill_processes, exitpriority=0)
    atexit._run_exitfuncs()


def _kill_processes() -> None:
    for child in multiprocessing.active_children():
        child.kill()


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
