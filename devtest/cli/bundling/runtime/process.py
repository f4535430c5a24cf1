"""One running test."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
import zipfile
from pathlib import Path

from devtest.cli.bundling.runtime import bazel_protocol, runfiles
from devtest.cli.bundling.runtime.bazel_protocol import Attempt, Outcome, Request, ScratchFolder
from devtest.runner.process.children import die_with_parent

GRACE_SECONDS = 15
"""Between SIGTERM and SIGKILL, as in Bazel."""


class Process:
    def __init__(self, attempt: Attempt, request: Request, archive: zipfile.ZipFile, work: Path, log: Path) -> None:
        self.attempt, self.scratch = attempt, ScratchFolder(Path(tempfile.mkdtemp(dir=work, prefix="")))
        for folder in (self.scratch.tmp, self.scratch.outputs, self.scratch.annotations):
            folder.mkdir()
        runfiles.lay_out(archive, attempt.target, self.scratch.runfiles)
        self._timeout = bazel_protocol.timeout_of(attempt, request)
        self._started_at, self._start = time.time(), time.monotonic()
        self._verdict: tuple[str, str] | None = None
        self._kill_at = float("inf")
        self._child: subprocess.Popen[bytes] | None = None
        with log.open("xb", buffering=0) as output:
            output.write(f"Executing tests from {attempt.target.label}\n{'-' * 77}\n".encode())
            try:
                self._child = subprocess.Popen(
                    [self.scratch.runfiles / attempt.target.executable, *attempt.target.args, *request.test_args],
                    cwd=self.scratch.runfiles / attempt.target.workspace,
                    env=bazel_protocol.environment(attempt, request, self.scratch),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                    preexec_fn=die_with_parent,
                )
            except OSError as error:
                self._verdict = "FAILED", f"it could not start: {error.strerror}"

    def stop(self, status: str, reason: str, grace: float) -> None:
        if not self._verdict:
            self._verdict = status, reason
            self._signal(signal.SIGTERM)
        self._kill_at = min(self._kill_at, time.monotonic() + grace)

    def poll(self) -> Outcome | None:
        seconds = time.monotonic() - self._start
        # WNOWAIT keeps the id of its group from being reused before the group has been killed.
        if self._child and not os.waitid(os.P_PID, self._child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if seconds > self._timeout:
                self.stop("TIMEOUT", f"timed out after {self._timeout} s", GRACE_SECONDS)
            if time.monotonic() >= self._kill_at:
                self._signal(signal.SIGKILL)
            return None
        self._signal(signal.SIGKILL)
        failure = bazel_protocol.why_it_failed(self.attempt, self._child.wait(), self.scratch) if self._child else None
        status, reason = self._verdict or ("FAILED" if failure else "PASSED", failure or "")
        return Outcome(self.attempt, status, reason, self._started_at, seconds)

    def clean_up(self) -> None:
        shutil.rmtree(self.scratch.root, ignore_errors=True)

    def _signal(self, number: int) -> None:
        if self._child:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, number)
