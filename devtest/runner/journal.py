"""What a worker tells its supervisor. It is a file, so that all that was written outlives a crash."""

import enum
import fcntl
import io
import os
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Status(enum.StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"
    SKIPPED = "skipped"
    EXPECTED_FAILURE = "expected failure"
    NOT_RUN = "not run"

    @property
    def is_bad(self) -> bool:
        return self in (Status.FAILED, Status.ERROR, Status.NOT_RUN)


class CaseId(NamedTuple):
    file: str
    group: str
    """Its class, or a function's module."""
    name: str
    source: str = ""
    """The test's name as it is written."""
    device: str = ""
    dtype: str = ""

    def __str__(self) -> str:
        return f"{self.group}.{self.name}" if self.group else self.name


class Result(NamedTuple):
    case: CaseId
    status: Status
    seconds: float = 0
    message: str = ""
    """One line: the skip's reason, or the error."""
    details: str = ""
    properties: Mapping[str, object] | None = None


class Planned(NamedTuple):
    cases: list[CaseId]
    """This shard's."""
    selected: int
    """How many there are in all shards."""
    is_narrowed: bool
    """Whether the user's flags left any out."""
    notes: list[str]
    warnings: list[str]


class Started(NamedTuple):
    """A case or a fixture, such as setUpClass, has begun. Should it crash or hang, `blamed` fail."""

    blamed: list[CaseId]
    at: float


class Refused(NamedTuple):
    """The run cannot begin."""

    message: str


class Ended(NamedTuple):
    wants_successor: bool = False
    is_crash: bool = False


Event = Result | Planned | Started | Refused | Ended


def _flatten(event: Event) -> tuple[Any, ...]:
    """The two events of every case travel as plain tuples, which pickle much faster than classes."""
    if isinstance(event, Started):
        return "started", list(map(tuple, event.blamed)), event.at
    if isinstance(event, Result):
        return "result", tuple(event.case), str(event.status), *event[2:]
    return "other", event, None


def _unflatten(flat: tuple[Any, ...]) -> Event:
    kind, first, second, *rest = flat
    if kind == "started":
        return Started(list(map(CaseId._make, first)), second)
    return Result(CaseId._make(first), Status(second), *rest) if kind == "result" else first


@dataclass
class Progress:
    plan: Planned | None = None
    results: dict[CaseId, Result] = field(default_factory=dict)
    running: Started | None = None
    refusal: str | None = None
    end: Ended | None = None
    """Of the latest worker."""


class Journal:
    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = os.memfd_create("devtest-journal") if descriptor is None else descriptor
        fcntl.fcntl(self.descriptor, fcntl.F_SETFL, os.O_APPEND)
        self._progress = Progress()
        self._read_up_to = 0

    def write(self, event: Event) -> None:
        os.write(self.descriptor, pickle.dumps(_flatten(event)))

    def read(self) -> Progress:
        """The state after all that has been written so far."""
        unread = os.pread(self.descriptor, os.fstat(self.descriptor).st_size - self._read_up_to, self._read_up_to)
        stream, start = io.BytesIO(unread), self._read_up_to
        while stream.tell() < len(unread):
            try:
                self._apply(_unflatten(pickle.load(stream)))
            except (EOFError, pickle.UnpicklingError):
                break  # Still being written.
            self._read_up_to = start + stream.tell()
        return self._progress

    def drop_unfinished_event(self) -> None:
        """After a crash, which may have cut one short."""
        self.read()
        os.ftruncate(self.descriptor, self._read_up_to)

    def _apply(self, event: Event) -> None:
        progress = self._progress
        if isinstance(event, Started):
            progress.running = event
        elif isinstance(event, Result):
            progress.running = None
            if not progress.results.setdefault(event.case, event).status.is_bad:
                progress.results[event.case] = event
        elif isinstance(event, Planned):
            progress.plan = progress.plan or event
        elif isinstance(event, Refused):
            progress.refusal = event.message
        else:
            progress.end, progress.running = event, None
