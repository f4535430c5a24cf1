"""A process that has imported torch and the runner, and forks a run for each request, so that none pays for that."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

from devtest.request import Request

STANDARD_STREAMS = (0, 1, 2)


class Ready(NamedTuple):
    """What a warm process says once it has imported everything."""

    files: list[str]
    """Those of its modules."""
    can_fork: bool
    """False if an import has started threads. Each run then starts Python anew."""


class Job(NamedTuple):
    request: Request
    environ: Mapping[str, str | None]
    """Variables to set in the run, or with None to remove."""
    is_watched: bool = False
    """Whether a rank is to report the files that it reads."""
    expected_variables: Mapping[str, str] | None = None
    """For `devtest watch`: the run waits to be stopped unless the files set just these as they load."""


class Run(NamedTuple):
    supervisor: int
    """Its pid. SIGTERM stops the run."""
    connection: Connection
    """It ends when all of the run's processes have."""


def python_command(module: str, descriptors: Sequence[int] = ()) -> list[str]:
    """Runs `main` of a module of devtest with this process's Python, its options and its path."""
    options: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    # Not through PYTHONPATH, which would reach the processes that cases start.
    code = f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; import {module}; {module}.main(*{descriptors!r})"
    return [sys.executable, *options, "-c", code]


def start_python(module: str, descriptors: Sequence[int], environ: Mapping[str, str] = {}) -> subprocess.Popen[bytes]:
    return subprocess.Popen(python_command(module, descriptors), env={**os.environ, **environ}, pass_fds=descriptors)


class WarmProcess:
    """It ends, and stops its runs, when it is closed or when this process ends.

    Args:
        modules: What to import besides.
        environ: Variables that are set while it imports.
    """

    def __init__(self, modules: Sequence[str] = (), environ: Mapping[str, str] = {}) -> None:
        self._socket, theirs = socket.socketpair()
        # Ctrl-C is for the runs, and must not reach it while it starts.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self._process = start_python("devtest.runner.process.warm_server", [theirs.fileno()], environ)
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._connection = Connection(os.dup(self._socket.fileno()))
        self._connection.send(list(modules))
        self._ready: Ready | None = None
        self.variables = [*os.environ, *environ]
        """The names of those that it started with."""

    def wait_until_ready(self) -> Ready:
        """Raises EOFError if it has died."""
        self._ready = self._ready or self._connection.recv()
        return self._ready

    def start(self, job: Job) -> Run:
        """The run shares this process's standard streams."""
        self.wait_until_ready()
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._socket, [b"!"], [theirs.fileno(), *STANDARD_STREAMS])
        connection = Connection(ours.detach())
        connection.send(job)
        return Run(connection.recv(), connection)

    @property
    def is_ready(self) -> bool:
        """Whether `wait_until_ready` would return at once."""
        return bool(self._ready) or self._connection.poll()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._socket.close()
