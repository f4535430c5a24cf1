"""Starts a worker process, and makes sure that nothing outlives it."""

import contextlib
import ctypes
import os
import signal
import sys
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NoReturn

from devtest.runner.process import exiting

_MFD_CLOEXEC = 1
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def die_with_parent(by: int = signal.SIGKILL) -> None:
    _prctl(_PR_SET_PDEATHSIG, by)


def adopt_orphans() -> None:
    """Makes whatever a worker leaves running a child of this process, where `kill_children` finds it."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def memory_file(name: str) -> int:
    """The descriptor of a file to share with a worker. conda's Pythons are built without `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def is_being_debugged() -> bool:
    """Whether a debugger, profiler or coverage tool is attached, which would not follow cases into another process."""
    monitoring = getattr(sys, "monitoring", None)
    if sys.gettrace() or sys.getprofile() or (monitoring and any(map(monitoring.get_tool, range(6)))):
        return True
    return "pydevd" in sys.modules or "TracerPid:\t0\n" not in Path("/proc/self/status").read_text()


def fork(work: Callable[[], NoReturn]) -> int | None:
    """Calls `work` in a child and returns its pid; or returns None if this process has other threads.

    A child has none of them, and would wait for ever for torch's pool, or for CUDA. Only a fork can tell, since
    OpenBLAS stops its own threads for one.
    """
    gate_out, gate_in = os.pipe()
    pid = fork_regardless()
    if pid == 0:
        os.close(gate_in)
        if not os.read(gate_out, 1):
            os._exit(0)
        os.close(gate_out)
        work()
    os.close(gate_out)
    is_safe = len(os.listdir("/proc/self/task")) == 1
    if is_safe:
        os.write(gate_in, b"!")
    else:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    os.close(gate_in)
    return pid if is_safe else None


def fork_regardless() -> int:
    exiting.flush_files()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


def can_fork() -> bool:
    if pid := fork(lambda: os._exit(0)):
        os.waitpid(pid, 0)
    return bool(pid)


def children() -> set[int]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()
    found = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.add(int(stat.parent.name))
    return found


def kill_children(spared: Collection[int]) -> None:
    """And their children, as each is adopted."""
    while doomed := children().difference(spared):
        for pid in doomed:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def describe_exit(status: int) -> str:
    if not os.WIFSIGNALED(status):
        return f"its process exited early, with status {os.WEXITSTATUS(status)}"
    number = os.WTERMSIG(status)
    name = signal.Signals(number).name if number in signal.Signals.__members__.values() else f"signal {number}"
    return f"its process was killed by {name}{' (out of memory?)' if number == signal.SIGKILL else ''}"
