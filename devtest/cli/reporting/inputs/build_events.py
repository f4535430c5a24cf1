"""Reads Bazel's build event file, or a bundle's imitation of one.

The file holds the user's whole environment, and error messages may quote it. So only labels, tags, statuses, paths
and times leave this module, and a bundle's own explanations.
"""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from devtest.cli.reporting.results import TargetStatus, Unreadable

PRIVATE_FILE = "devtest/test-events.json"
"""In Bazel's output base."""
BAZEL_FILE = ".bazel-test-events.json"
"""Inside a copy of the logs, or beside the link to them."""
BUNDLE_FILE = "bundle-events.json"

_STATUSES = {
    "PASSED": TargetStatus.PASSED,
    "FLAKY": TargetStatus.FLAKY,
    "TIMEOUT": TargetStatus.TIMED_OUT,
    "FAILED_TO_BUILD": TargetStatus.FAILED_TO_BUILD,
    "NO_STATUS": TargetStatus.NOT_RUN,
    "INCOMPLETE": TargetStatus.NOT_RUN,
    "TOOL_HALTED_BEFORE_TESTING": TargetStatus.NOT_RUN,
}
_IN_TESTLOGS = re.compile(r"file:.*/bazel-out/([^/]+)/testlogs/(.+)")


@dataclass(frozen=True)
class Attempt:
    """One execution of one shard."""

    configuration: str
    shard: int
    run: int
    number: int
    status: TargetStatus
    seconds: float
    cached: bool
    xml: str | None
    """Relative to the test logs. None if there is none, and empty if the event gives only a remote cache's address."""
    output_folder: str
    """Which folder of bazel-out holds those logs, if known."""


@dataclass
class TargetEvents:
    is_test: bool | None = None
    """None unless Bazel has configured it. A bundle lists only tests."""
    tags: list[str] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    statuses: list[TargetStatus] = field(default_factory=list)
    """What events other than the attempts say of it."""
    is_built: bool = False
    announced: set[tuple[int, int]] = field(default_factory=set)
    """The shard and run of each result that an earlier event promised."""
    explanation: str = ""


@dataclass
class Run:
    started: str = ""
    command: str = "test"
    is_bazels: bool = True
    exec_root: Path | None = None
    finished: float | None = None
    exit_name: str = "SUCCESS"
    targets: defaultdict[str, TargetEvents] = field(default_factory=lambda: defaultdict(TargetEvents))
    problems: list[str] = field(default_factory=list)


def read(path: Path) -> Run:
    run = Run(is_bazels=path.name != BUNDLE_FILE)
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise Unreadable(f"{path} cannot be read ({error.strerror}).") from None
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                _apply(run, json.loads(line))
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            run.problems.append(f"{path} is cut off or damaged at line {number}, so results may be missing.")
            break
    if not run.started:
        raise Unreadable(f"{path} is no build event file in JSON, or is cut off at its start: run the tests again.")
    if run.is_bazels and run.finished is None and not run.problems:
        run.problems.append(f"{path} has no end: Bazel is still running, or was killed.")
    return run


def _apply(run: Run, event: dict[str, Any]) -> None:
    ((kind, identity),) = event["id"].items()
    if "started" in event:
        _start(run, event["started"])
    elif "workspaceInfo" in event:
        run.exec_root = Path(event["workspaceInfo"]["localExecRoot"])
    elif "finished" in event:
        run.finished = _time(event["finished"], "finishTime").timestamp()
        run.exit_name = str(event["finished"].get("exitCode", {}).get("name", "SUCCESS"))
    elif kind in ("targetConfigured", "targetCompleted", "testResult", "testSummary") and "aspect" not in identity:
        target = _target(run, identity)
        _apply_to_target(target, identity, event)
        if not run.is_bazels:
            said = event.get("aborted", {}).get("description") or event.get("testResult", {}).get("statusDetails")
            target.explanation = str(said or target.explanation)
    for promised in (child["testResult"] for child in event.get("children", []) if "testResult" in child):
        _target(run, promised).announced.add((int(promised.get("shard", 1)), int(promised.get("run", 1))))


def _target(run: Run, identity: dict[str, Any]) -> TargetEvents:
    return run.targets[re.sub("^@+//", "//", identity["label"])]


def _start(run: Run, started: dict[str, Any]) -> None:
    run.started = _time(started, "startTime").strftime("%Y-%m-%dT%H:%M:%SZ")
    run.command = str(started.get("command", "test"))


def _time(body: dict[str, Any], name: str) -> datetime:
    if name in body:
        return datetime.fromisoformat(body[name]).astimezone(UTC)
    return datetime.fromtimestamp(int(body[f"{name}Millis"]) / 1000, UTC)


def _apply_to_target(target: TargetEvents, identity: dict[str, Any], event: dict[str, Any]) -> None:
    if "configured" in event:
        target.is_test = "testSize" in event["configured"]
        target.tags = [str(tag) for tag in event["configured"].get("tag", [])]
    elif "completed" in event:
        target.is_built = True
        if not event["completed"].get("success"):
            target.statuses.append(TargetStatus.FAILED_TO_BUILD)
    elif "testResult" in event:
        target.attempts.append(_attempt(identity, event["testResult"]))
    elif "testSummary" in event:
        target.statuses.append(_status(event["testSummary"].get("overallStatus")))
    elif "aborted" in event:
        reason = event["aborted"].get("reason")
        is_broken = reason in ("ANALYSIS_FAILURE", "LOADING_FAILURE")
        otherwise = TargetStatus.FAILED_TO_BUILD if is_broken else TargetStatus.NOT_RUN
        target.statuses.append(TargetStatus.SKIPPED if reason == "SKIPPED" else otherwise)


def _status(name: str | None) -> TargetStatus:
    return _STATUSES.get(name or "NO_STATUS", TargetStatus.FAILED)


def _attempt(identity: dict[str, Any], result: dict[str, Any]) -> Attempt:
    uris = {each["name"]: unquote(each.get("uri", "")) for each in result.get("testActionOutput", [])}
    xml, output_folder = uris.get("test.xml"), ""
    if xml and (match := _IN_TESTLOGS.fullmatch(xml)):
        output_folder, xml = match.groups()
    elif xml and (re.match(r"\w+:/|/", xml) or ".." in xml.split("/")):
        xml = ""
    duration = result.get("testAttemptDuration")
    return Attempt(
        configuration=str(identity.get("configuration", "")),
        shard=int(identity.get("shard", 1)),
        run=int(identity.get("run", 1)),
        number=int(identity.get("attempt", 1)),
        status=_status(result.get("status")),
        seconds=float(duration.rstrip("s")) if duration else int(result.get("testAttemptDurationMillis", 0)) / 1000,
        cached=bool(result.get("cachedLocally") or result.get("executionInfo", {}).get("cachedRemotely")),
        xml=xml,
        output_folder=output_folder,
    )
