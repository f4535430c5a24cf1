"""The file in which a worker leaves its Python stack for the supervisor, when it crashes or is asked."""

import faulthandler
import os
import re
import signal
import time

from devtest.runner.process import children

_SHOW_STACK = signal.SIGRTMIN + 4
_BEFORE_THE_CASE = re.compile(
    r'(?m)^(  File ".*/devtest/.*\n)*  File ".*/(unittest/case|_pytest/python)\.py".*\n(  .*\n?)*'
)


class Stacks:
    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = children.memory_file("devtest-stacks") if descriptor is None else descriptor

    def answer_signals(self) -> None:
        """In the worker."""
        faulthandler.register(_SHOW_STACK, self.descriptor)
        # Bazel and terminals send these to the whole process group, so the supervisor has no time to ask.
        for number in (signal.SIGTERM, signal.SIGINT):
            faulthandler.register(number, self.descriptor, chain=True)

    def ask(self, pid: int) -> str:
        """Waits for a worker to show its stack, unless it already has."""
        if not self._read():
            os.kill(pid, _SHOW_STACK)
        for _ in range(20):
            stacks = self._read()
            time.sleep(0.05)
            if stacks and stacks == self._read():
                break
        return self._read()

    def clear(self) -> None:
        os.ftruncate(self.descriptor, 0)
        os.lseek(self.descriptor, 0, os.SEEK_SET)

    def of_the_case(self) -> str:
        """Without the runner's frames that led up to it."""
        return _BEFORE_THE_CASE.sub("", self._read())

    def _read(self) -> str:
        return os.pread(self.descriptor, 1 << 20, 0).decode(errors="replace").partition("\nExtension modules:")[0]
