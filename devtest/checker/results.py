"""How a check ends: the kinds of bug, its exceptions, and what a pass returns."""

import enum
from dataclasses import dataclass
from pathlib import Path

from devtest.settings import UsageError


class Bug(enum.StrEnum):
    """What a failed check found. The value is the first line of its message."""

    UNWRITTEN_OUTPUT = "memory bug: unwritten output"
    READ_BEFORE_WRITE = "memory bug: output read before written"
    OUT_OF_BOUNDS_WRITE = "memory bug: out-of-bounds write"
    OUT_OF_BOUNDS_READ = "memory bug: out-of-bounds read"
    OFFSET_OVERFLOW = "memory bug: 32-bit offset"
    UNDEFINED_READ = "memory bug: read of undefined input"
    ALIASED_RESULT = "memory bug: result shares memory"
    WRONG_IN_PLACE = "memory bug: wrong in place"
    CHANGED_INPUT = "memory bug: changed input"
    WORKSPACE_OVERRUN = "memory bug: workspace overrun"
    DIRTY_WORKSPACE = "memory bug: workspace assumed clean"
    IGNORED_STRIDES = "layout bug: ignored strides"
    ASSUMED_ALIGNMENT = "layout bug: assumed alignment"
    VALUE_RANGE = "value bug: wrong on some inputs"
    SPECIAL_VALUES = "value bug: wrong on NaN, inf or denormals"
    LOST_PRECISION = "precision bug: error beyond rounding"
    BIASED_ROUNDING = "precision bug: biased rounding"
    STALE_STATE = "state bug: wrong on a later call"
    NONDETERMINISM = "state bug: not deterministic"
    WRONG_STREAM = "stream bug: launch on the wrong stream"
    GRAPH_REPLAY = "graph bug: wrong on replay"
    WRONG_REGISTRATION = "registration bug: schema, fake or autograd"
    MISSING_ERROR = "a bad argument did not raise what was declared"
    WRONG_RESULT = "wrong result"
    WRONG_GRADIENT = "wrong gradient"
    WRONG_SHAPE = "wrong shape"
    WRONG_DTYPE = "wrong dtype"
    WRONG_ALGORITHM = "wrong algorithm"
    EXCEPTION = "the operator raised an exception"
    DEVICE_FAULT = "device fault"


@dataclass(frozen=True)
class Finding:
    bug: Bug
    text: str
    changed: tuple[str, ...] = ()
    """The inputs, if it is that they were changed."""


class CheckFailure(AssertionError):
    """The operator is wrong.

    Args:
        message: What is wrong and where, and how to replay the check.
        kind: The kind of bug.
        folder: Where the inputs and the picture were saved, if anywhere.
        device_failed: Whether the device may be unusable from now on.
    """

    def __init__(
        self, message: str, kind: Bug = Bug.WRONG_RESULT, folder: Path | None = None, device_failed: bool = False
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.folder = folder
        self.device_failed = device_failed
        self.is_refusal = False
        """Whether the forward pass raised, and might have meant to."""


class VacuousCheck(UsageError):
    """A check that no operator could fail."""


@dataclass(frozen=True)
class Refusal:
    """A layout that the operator declined by raising."""

    argument: str
    layout: str
    error: str


@dataclass(frozen=True)
class CheckResult:
    """What a passing check tried, and what it could not.

    Args:
        seed: Replays the same data.
        probes: A description of each run.
        refusals: The layouts that the operator declined.
        skipped: What could not be judged, each with the reason.
    """

    seed: int
    probes: tuple[str, ...]
    refusals: tuple[Refusal, ...]
    skipped: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"Passed {len(self.probes)} probes with seed {self.seed}."]
        lines += [f"Refused {refusal.argument} {refusal.layout}: {refusal.error}" for refusal in self.refusals]
        return "\n".join([*lines, *(f"Skipped {reason}" for reason in self.skipped)])
