"""Ends a process without taking Python and torch apart, which takes longer than most test files do."""

import atexit
import contextlib
import ctypes
import dis
import gc
import io
import os
import stat
import sys
import threading
import weakref
from os import _exit  # The real one, even while a case has replaced it.
from types import FrameType
from typing import NoReturn

_LINE_BUFFERED = 1


def write_lines_at_once() -> None:
    """So that what a case printed outlives its crash."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    libc = ctypes.CDLL(None)
    libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _LINE_BUFFERED, ctypes.c_size_t(0))


def run_exit_handlers() -> None:
    """As Python does, except that nothing waits for a thread or a process that a case has left running."""
    for hook in reversed(threading._threading_atexits):  # type: ignore[attr-defined]
        hook()
    if "multiprocessing.util" in sys.modules:
        from multiprocessing import active_children, util

        util.Finalize(None, lambda: [child.kill() for child in active_children()], exitpriority=0)  # type: ignore[func-returns-value]
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        # These only take operators out of a dispatcher that ends with the process, and are slow in a forked one.
        if (pending := finalizer.peek()) and getattr(pending[1], "__module__", "") == "torch.library":
            finalizer.atexit = False
    atexit._run_exitfuncs()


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
