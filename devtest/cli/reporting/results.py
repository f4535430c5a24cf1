"""Test results, whichever tool wrote them."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Status(enum.StrEnum):
    """Of a case, worst first."""

    FAILED = "failed"
    NOT_RUN = "not run"
    FLAKY = "flaky"
    PASSED = "passed"
    EXPECTED_FAILURE = "expected failure"
    SKIPPED = "skipped"


class TargetStatus(enum.StrEnum):
    """Of a Bazel target, worst first."""

    FAILED_TO_BUILD = "failed to build"
    TIMED_OUT = "timed out"
    FAILED = "failed"
    NOT_RUN = "not run"
    FLAKY = "flaky"
    PASSED = "passed"
    SKIPPED = "SKIPPED"
    FILTERED_OUT = "filtered out"


BAD = frozenset({Status.FAILED, Status.NOT_RUN})
RAN = frozenset(Status) - {Status.NOT_RUN, Status.SKIPPED}
BAD_TARGET = frozenset(
    {TargetStatus.FAILED_TO_BUILD, TargetStatus.TIMED_OUT, TargetStatus.FAILED, TargetStatus.NOT_RUN}
)
RANK = {status: rank for rank, status in enumerate(Status)}


class Case(NamedTuple):
    """The same under every runner and on every machine. A tuple, as a report may hold 100,000."""

    file: str
    """Or, if its XML names none, its Bazel target."""
    source: str
    """The test as it is written."""
    name: str
    device: str = ""
    dtype: str = ""


class Result(NamedTuple):
    case: Case
    status: Status
    seconds: float = 0.0
    target: str = ""
    message: str = ""
    details: str = ""
    replay: str = ""


@dataclass(frozen=True)
class Target:
    label: str
    status: TargetStatus
    reason: str = ""
    cached: bool = False


@dataclass(frozen=True)
class Machine:
    """The results of one run."""

    name: str
    results: tuple[Result, ...] = ()
    targets: tuple[Target, ...] = ()
    started: str | None = None
    """When the run began. None if no event file says which results are this run's."""
    stale_logs: int = 0
    """How many XML files earlier runs left in its folder. They are not counted."""
    warnings: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    """Why the results may be incomplete or untrue. Any one fails the report."""


class Unreadable(Exception):
    """A file that should hold results does not. The message names it."""


def worst_target_status(statuses: Iterable[TargetStatus]) -> TargetStatus:
    return min(statuses, key=list(TargetStatus).index)


def merge_repeats(results: Iterable[Result]) -> tuple[Result, ...]:
    """One result for each case of each target: the worst, where --runs_per_test or a teardown gave several."""
    by_case: dict[tuple[str, Case], list[Result]] = {}
    for result in results:
        by_case.setdefault((result.target, result.case), []).append(result)
    return tuple(repeats[0] if len(repeats) == 1 else _worst(repeats) for repeats in by_case.values())


def _worst(repeats: list[Result]) -> Result:
    worst = min(repeats, key=lambda each: RANK[each.status])
    count = sum(each.status is worst.status for each in repeats)
    if worst.status in BAD and count < len(repeats):
        return worst._replace(message=f"in {count} of {len(repeats)} runs: {worst.message}")
    return worst
