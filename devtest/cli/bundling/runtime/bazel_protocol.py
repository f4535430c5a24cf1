"""Bazel's test protocol: what a test is told, and how its end is judged."""

import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from devtest.cli.bundling import manifest
from devtest.cli.bundling.manifest import Target
from devtest.cli.bundling.runtime.environment import search_path
from devtest.cli.reporting.inputs import testlogs


@dataclass(frozen=True)
class Request:
    """What the user asks of every test."""

    base_env: Mapping[str, str]
    user_env: Mapping[str, str]
    """Where `env_inherit` looks."""
    test_env: Mapping[str, str] = field(default_factory=dict)
    test_args: Sequence[str] = ()
    test_filter: str | None = None
    timeout: int | None = None


@dataclass(frozen=True)
class Attempt:
    """One attempt at one shard. Both count from 1, as in Bazel's events."""

    target: Target
    shard: int = 1
    number: int = 1

    @property
    def folder(self) -> str:
        return str(testlogs.folder_of_run(self.target.label, self.shard, self.target.shards))

    def retry(self) -> "Attempt":
        return Attempt(self.target, self.shard, self.number + 1)

    def __str__(self) -> str:
        return self.target.label + (f" (shard {self.shard} of {self.target.shards})" if self.target.shards > 1 else "")


@dataclass(frozen=True)
class Outcome:
    attempt: Attempt
    status: str
    """Bazel's word: PASSED, FAILED, TIMEOUT or INCOMPLETE."""
    reason: str = ""
    started: float = 0
    seconds: float = 0

    @property
    def is_retried(self) -> bool:
        return self.attempt.target.flaky and self.status in ("FAILED", "TIMEOUT") and self.attempt.number < 3


class ScratchFolder:
    """The private folder of one run."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.runfiles = root / "test.runfiles"
        self.tmp = root / "tmp"
        self.outputs = root / "test.outputs"
        self.annotations = root / "test.outputs_manifest"
        self.xml = root / "test.xml"
        self.warnings = root / "test.warnings"
        self.shard_status = root / "test.shard"
        self.premature_exit = root / "test.exited_prematurely"


def timeout_of(attempt: Attempt, request: Request) -> int:
    return request.timeout or manifest.TIMEOUTS[attempt.target.timeout]


def environment(attempt: Attempt, request: Request, scratch: ScratchFolder) -> dict[str, str]:
    target = attempt.target
    inherited = {name: request.user_env[name] for name in target.env_inherit if name in request.user_env}
    # Bazel's order: the rule's variables beat the command line's, and inherited ones beat the rule's.
    asked = {**request.test_env, **target.env, **inherited}
    protocol: dict[str, object] = {
        "BAZEL_TEST": 1,
        "PWD": scratch.runfiles / target.workspace,
        "RUN_UNDER_RUNFILES": 1,
        "TEST_BINARY": target.executable.removeprefix(f"{target.workspace}/"),
        "TEST_INFRASTRUCTURE_FAILURE_FILE": scratch.root / "test.infrastructure_failure",
        "TEST_LOGSPLITTER_OUTPUT_FILE": scratch.root / "test.splitlogs",
        "TEST_PREMATURE_EXIT_FILE": scratch.premature_exit,
        "TEST_SIZE": target.size,
        "TEST_TARGET": target.label,
        "TEST_TIMEOUT": timeout_of(attempt, request),
        "TEST_UNDECLARED_OUTPUTS_ANNOTATIONS_DIR": scratch.annotations,
        "TEST_UNDECLARED_OUTPUTS_DIR": scratch.outputs,
        "TEST_UNUSED_RUNFILES_LOG_FILE": scratch.root / "test.unused_runfiles_log",
        "TEST_WARNINGS_OUTPUT_FILE": scratch.warnings,
        "TEST_WORKSPACE": target.workspace,
        "XML_OUTPUT_FILE": scratch.xml,
    }
    protocol |= dict.fromkeys(("JAVA_RUNFILES", "PYTHON_RUNFILES", "RUNFILES_DIR", "TEST_SRCDIR"), scratch.runfiles)
    protocol |= dict.fromkeys(("GTEST_TMP_DIR", "TEST_TMPDIR"), scratch.tmp)
    if request.test_filter is not None:
        protocol["TESTBRIDGE_TEST_ONLY"] = request.test_filter
    for prefix in ("TEST", "GTEST") if target.shards > 1 else ():
        protocol[f"{prefix}_SHARD_INDEX"] = attempt.shard - 1
        protocol[f"{prefix}_TOTAL_SHARDS"] = target.shards
        protocol[f"{prefix}_SHARD_STATUS_FILE"] = scratch.shard_status
    # The wheels' folders stay whatever else is asked for: with none, no CUDA program would start.
    own_path = request.test_env.get("LD_LIBRARY_PATH"), target.env.get("LD_LIBRARY_PATH")
    protocol["LD_LIBRARY_PATH"] = search_path(
        own_path[1] or own_path[0], request.base_env.get("LD_LIBRARY_PATH"), scratch.runfiles / manifest.LIBRARIES
    )
    defaults = {**request.base_env, "HOME": str(scratch.tmp), "TMPDIR": str(scratch.tmp), "TZ": "UTC"}
    return defaults | asked | {name: str(value) for name, value in protocol.items()}


def why_it_failed(attempt: Attempt, exit_code: int, scratch: ScratchFolder) -> str | None:
    """Why a test that ended by itself has failed."""
    if exit_code:
        return (
            f"killed by signal {-exit_code}, {signal.strsignal(-exit_code)}" if exit_code < 0 else f"exit {exit_code}"
        )
    if scratch.premature_exit.exists():
        return "it exited prematurely, leaving TEST_PREMATURE_EXIT_FILE"
    if attempt.target.shards > 1 and not scratch.shard_status.exists():
        return "it has a shard_count, but did not touch TEST_SHARD_STATUS_FILE to say that it supports sharding"
    return None
