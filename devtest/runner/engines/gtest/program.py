"""Starts a googletest program that has devtest's main (tools/gtest/main.cc), and talks with it.

It sends events over a socket: a line with the number of fields, then for each a line with its length, and its bytes.
The first field is the kind. After each event it waits for four bytes, which after "start" are the case's seed.
"""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence

# The runner has already acted on these, and googletest would act on them again.
_PROTOCOL = ("TESTBRIDGE_", "TEST_SHARD_", "TEST_TOTAL_SHARDS", "XML_OUTPUT_FILE", "TEST_PREMATURE_EXIT_FILE")
_SELECTION = ("GTEST_SHARD_", "GTEST_TOTAL_SHARDS", "GTEST_FILTER", "GTEST_REPEAT", "GTEST_OUTPUT", "GTEST_FAIL_FAST")


class Program:
    def __init__(self, process: subprocess.Popen[bytes], connection: socket.socket) -> None:
        self._process, self._connection = process, connection
        self.reply = 0

    def events(self) -> Iterator[list[str]]:
        """Until the program ends. It gets `reply` when the next event is asked for."""
        with self._connection.makefile("rb") as reader, contextlib.suppress(ConnectionError, ValueError):
            while count := reader.readline():
                yield [reader.read(int(reader.readline())).decode(errors="replace") for _ in range(int(count))]
                self._connection.sendall(self.reply.to_bytes(4, sys.byteorder))

    def wait_status(self) -> int:
        """As `os.wait` gives it."""
        code = self._process.wait()
        return -code if code < 0 else code << 8


@contextlib.contextmanager
def started(path: str, flags: Sequence[str]) -> Iterator[Program]:
    ours, theirs = socket.socketpair()
    environ = {name: value for name, value in os.environ.items() if not name.startswith(_PROTOCOL + _SELECTION)}
    environ["DEVTEST_GTEST_SOCKET"] = str(theirs.fileno())
    with ours:
        with theirs:
            process = subprocess.Popen([os.path.abspath(path), *flags], env=environ, pass_fds=[theirs.fileno()])
        try:
            yield Program(process, ours)
        finally:
            process.kill()
            process.wait()
