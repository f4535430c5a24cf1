"""Keeps a pytest session that ends early from ending green. Under devtest's own runner the supervisor does that."""

import atexit
import ctypes
import faulthandler
import os
from collections.abc import Callable
from typing import NoReturn


def install(log: int) -> Callable[[], None]:
    """Turns an exit with status 0, by os._exit or by C's exit, into 1. Returns the function that undoes it."""
    libc, real_exit, pid = ctypes.CDLL(None), os._exit, os.getpid()
    is_on = True

    def guarded_exit(status: int) -> NoReturn:
        if is_on and os.getpid() == pid and status % 256 == 0:
            os.write(log, b"devtest: the process exited before pytest had finished\n")
            faulthandler.dump_traceback(log, all_threads=False)
            status = 1
        real_exit(status)

    def on_native_exit(_: int) -> None:
        if is_on and os.getpid() == pid:
            guarded_exit(0)

    handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(on_native_exit)

    def remove() -> None:
        nonlocal is_on
        is_on, os._exit = False, real_exit
        # It runs and forgets the handler, which could not call Python once that has shut down.
        libc["__cxa_finalize"](handler)

    os._exit = guarded_exit
    libc["__cxa_atexit"](handler, None, handler)
    atexit.register(remove)
    return remove
