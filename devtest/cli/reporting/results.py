"""Test results, whichever tool wrote them."""

import enum
import re
from collections.abc import Iterable, Sequence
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
OUTSIDE_CASES = "(outside any case)"
"""Ends the name of a result that stands for a failure of a whole suite."""
UNRECORDED_FAILURE = "an earlier attempt failed, and the XML does not hold its text"
PICTURE = "picture"
"""The property that holds a picture of a failure."""
_MOST_MESSAGES = 3
_NUMBER = re.compile(r"\d+")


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
    properties: tuple[tuple[str, str], ...] = ()
    """What the test recorded, in order. A name may have several values."""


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


def in_natural_order(name: str) -> str:
    """A key that sorts n_2 before n_10."""
    return _NUMBER.sub(lambda number: number[0].zfill(20), name)


def joined(messages: Iterable[str]) -> str:
    """The first few that differ, on one line."""
    distinct = list(dict.fromkeys(filter(None, messages)))
    if len(distinct) > _MOST_MESSAGES:
        distinct[_MOST_MESSAGES:] = [f"and {len(distinct) - _MOST_MESSAGES:,} more"]
    return "; ".join(distinct)


def merge_repeats(results: Iterable[Result]) -> tuple[Result, ...]:
    """One result for each case of each target, where --runs_per_test, a retry or a teardown gave several.

    It has the worst status, and the texts and properties of all.
    """
    by_case: dict[tuple[str, Case], list[Result]] = {}
    for result in results:
        by_case.setdefault((result.target, result.case), []).append(result)
    return tuple(repeats[0] if len(repeats) == 1 else _merged(repeats) for repeats in by_case.values())


def as_retried(earlier_attempt: Iterable[Result]) -> list[Result]:
    """What an attempt adds to the one that replaced it: its failures, as flaky results to merge with the later ones."""
    failed = (each for each in earlier_attempt if each.status in (Status.FAILED, Status.FLAKY))
    return [each._replace(status=Status.FLAKY) for each in failed]


def _merged(repeats: Sequence[Result]) -> Result:
    repeats = sorted(repeats, key=lambda each: (RANK[each.status], each.message == UNRECORDED_FAILURE))
    worst = repeats[0]
    alike = [each for each in repeats if each.status is worst.status]
    message = joined(each.message for each in alike if each is worst or each.message != UNRECORDED_FAILURE)
    runs = sum(each.status is not Status.FLAKY for each in repeats)
    if worst.status in BAD and len(alike) < runs:
        message = f"in {len(alike)} of {runs} runs: {message}"
    return worst._replace(
        message=message,
        details="\n\n".join(dict.fromkeys(each.details for each in repeats if each.details)),
        replay=next((each.replay for each in repeats if each.replay), ""),
        properties=tuple(dict.fromkeys(pair for each in repeats for pair in each.properties)),
    )
