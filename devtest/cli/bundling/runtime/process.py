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

from devtest.cli.bundling.runtime import protocol, runfiles
from devtest.cli.bundling.runtime.protocol import Outcome, Request, Run, Scratch
from devtest.runner.process.children import die_with_parent

GRACE_SECONDS = 15
"""Between SIGTERM and SIGKILL, as in Bazel."""


class Process:
    def __init__(self, run: Run, request: Request, archive: zipfile.ZipFile, work: Path, log: Path) -> None:
        self.run, self.scratch = run, Scratch(Path(tempfile.mkdtemp(dir=work, prefix="")))
        for folder in (self.scratch.tmp, self.scratch.outputs, self.scratch.annotations):
            folder.mkdir()
        runfiles.lay_out(archive, run.target, self.scratch.runfiles)
        self._timeout = protocol.timeout_of(run, request)
        self._started_at, self._start = time.time(), time.monotonic()
        self._verdict: tuple[str, str] | None = None
        self._kill_at = float("inf")
        self._child: subprocess.Popen[bytes] | None = None
        with log.open("xb", buffering=0) as output:
            output.write(f"Executing tests from {run.target.label}\n{'-' * 77}\n".encode())
            try:
                self._child = subprocess.Popen(
                    [self.scratch.runfiles / run.target.executable, *run.target.args, *request.test_args],
                    cwd=self.scratch.runfiles / run.target.workspace,
                    env=protocol.environment(run, request, self.scratch),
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
        fault = protocol.fault(self.run, self._child.wait(), self.scratch) if self._child else None
        status, reason = self._verdict or ("FAILED" if fault else "PASSED", fault or "")
        return Outcome(self.run, status, reason, self._started_at, seconds)

    def clean_up(self) -> None:
        shutil.rmtree(self.scratch.root, ignore_errors=True)

    def _signal(self, number: int) -> None:
        if self._child:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, number)
