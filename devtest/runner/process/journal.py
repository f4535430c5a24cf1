"""What a worker tells its supervisor. It is a file, so that all that was written outlives a crash."""

import fcntl
import io
import itertools
import os
import pickle
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from devtest.results import CaseId, Result, Status
from devtest.runner.process import children

_STATUS_OF = {status.value: status for status in Status}


class Planned(NamedTuple):
    cases: list[CaseId]
    """This shard's."""
    selected: int
    """How many there are in all shards."""
    is_narrowed: bool
    """Whether the user's flags left any out."""
    notes: list[str]
    warnings: list[str]
    vouches: bool = True
    """Whether this is the shard that fails if no case of the whole target runs."""


class Started(NamedTuple):
    """A case or a fixture, such as setUpClass, has begun. Should it crash or hang, `blamed` fail."""

    blamed: list[CaseId]
    at: float
    grace: float = 0
    """Seconds that it may take beyond the limit."""


class Waiting(NamedTuple):
    what: str
    """Empty once the wait is over."""


class ParsedFlags(NamedTuple):
    file_flags: tuple[str, ...]


class RanSpareCase(NamedTuple):
    """A case of another shard did not skip."""


class Refused(NamedTuple):
    """The run cannot begin."""

    message: str


class Ended(NamedTuple):
    wants_successor: bool = False
    is_crash: bool = False
    exit_code: int | None = None
    """Set if the worker only showed its help."""


Event = Result | Planned | Started | Waiting | ParsedFlags | RanSpareCase | Refused | Ended


@dataclass
class Progress:
    plan: Planned | None = None
    results: dict[CaseId, Result] = field(default_factory=dict)
    running: Started | None = None
    waiting_for: str = ""
    file_flags: tuple[str, ...] = ()
    has_run_spare_case: bool = False
    refusal: str | None = None
    end: Ended | None = None
    """Of the latest worker."""


class Journal:
    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = children.memory_file("devtest-journal") if descriptor is None else descriptor
        fcntl.fcntl(self.descriptor, fcntl.F_SETFL, os.O_APPEND)
        self._progress = Progress()
        self._read_up_to = 0
        self._numbers: dict[CaseId, int] = {}

    def write(self, event: Event) -> None:
        os.write(self.descriptor, pickle.dumps(self._flatten(event)))
        if isinstance(event, Planned):
            self._apply(event)

    def read(self) -> Progress:
        """The state after all that has been written so far."""
        unread = os.pread(self.descriptor, os.fstat(self.descriptor).st_size - self._read_up_to, self._read_up_to)
        stream, start = io.BytesIO(unread), self._read_up_to
        while stream.tell() < len(unread):
            try:
                self._apply(self._unflatten(pickle.load(stream)))
            except (EOFError, pickle.UnpicklingError):
                break  # Still being written.
            self._read_up_to = start + stream.tell()
        return self._progress

    def drop_unfinished_event(self) -> None:
        """After a crash, which may have cut one short."""
        self.read()
        os.ftruncate(self.descriptor, self._read_up_to)

    def _flatten(self, event: Event) -> tuple[Any, ...]:
        """Plain tuples pickle much faster than classes, and a planned case's number faster than its name."""
        if isinstance(event, Started):
            return "started", list(map(self._numbers.get, event.blamed, event.blamed)), *event[1:]
        if isinstance(event, Result):
            return "result", self._numbers.get(event.case, event.case), str(event.status), *event[2:]
        if isinstance(event, Planned):
            return "planned", list(map(tuple, event.cases)), *event[1:]
        return "other", event

    def _unflatten(self, flat: tuple[Any, ...]) -> Event:
        if flat[0] == "started":
            return Started(list(map(self._case, flat[1])), *flat[2:])
        if flat[0] == "result":
            return Result(self._case(flat[1]), _STATUS_OF[flat[2]], *flat[3:])
        return Planned(list(map(CaseId._make, flat[1])), *flat[2:]) if flat[0] == "planned" else flat[1]

    def _case(self, written: int | CaseId) -> CaseId:
        plan = self._progress.plan
        return plan.cases[written] if plan and isinstance(written, int) else cast(CaseId, written)

    def _apply(self, event: Event) -> None:
        progress = self._progress
        if isinstance(event, Started):
            progress.running = event
        elif isinstance(event, Result):
            progress.running = None
            if not progress.results.setdefault(event.case, event).status.is_bad:
                progress.results[event.case] = event
        elif isinstance(event, Planned):
            if not progress.plan:
                progress.plan, self._numbers = event, dict(zip(event.cases, itertools.count()))
        elif isinstance(event, Waiting):
            progress.waiting_for = event.what
        elif isinstance(event, ParsedFlags):
            progress.file_flags = event.file_flags
        elif isinstance(event, RanSpareCase):
            progress.has_run_spare_case = True
        elif isinstance(event, Refused):
            progress.refusal = event.message
        else:
            progress.end, progress.running = event, None
