"""Finds sizes at which an operator can be called, and remembers how it did at each."""

import dataclasses
import enum
import functools
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from devtest.checker.check import Check
from devtest.checker.probes.required import algorithms, first_call
from devtest.checker.results import CheckFailure
from devtest.operators.confirmation import InvalidInput, run_confirmed
from devtest.operators.declaration import Declaration
from devtest.operators.sizes import costs
from devtest.operators.sizes.choices import Size, Sizes, describe

CHEAP = 2**18
"""A check of no more elements takes a few milliseconds."""

_MOST_ELEMENTS = {"cpu": 2**23, "cuda": 2**26}
_MOST_WORK = {"cpu": 2**27, "cuda": 2**31}
# Up to here, even a reference that is quadratic in a length costs little.
_SHORT_LENGTH = 320
_DEGENERATE_LENGTH, _FEW_ELEMENTS = 3, 2**10
_COUNTED_LENGTHS = (16, 128)
_QUICK_CALLS = 2**18  # about a quarter of a second


class Status(enum.Enum):
    PASSED = enum.auto()
    FAILED = enum.auto()
    REFUSED = enum.auto()
    INVALID = enum.auto()
    """The sizes clash, or the reference rejects them."""
    TOO_LARGE = enum.auto()


@dataclass(frozen=True)
class Verdict:
    sizes: Sizes
    status: Status
    failure: CheckFailure | None = None
    """For a failure or a refusal."""
    is_full: bool = False

    @property
    def passed(self) -> bool:
        return self.status is Status.PASSED

    @property
    def ran(self) -> bool:
        return self.status in (Status.PASSED, Status.FAILED)


class SizeSearch:
    def __init__(self, declaration: Declaration, device: str | torch.device, dtype: torch.dtype, seed: int) -> None:
        self.declaration = declaration
        self._device, self._dtype, self._seed = device, dtype, seed
        self.typical = declaration.typical_check(device, dtype, seed)
        self.verdicts: dict[tuple[str, bool], Verdict] = {}
        self._work: dict[str, float] = {}
        self._calls: dict[str, int] = {}

    def check_at(self, sizes: Sizes, full: bool = False, dtype: torch.dtype | None = None) -> Check | None:
        """One call on ordinary values or, if `full`, every probe. None if there are no arguments at these sizes."""
        try:
            check = self.declaration.check_at(sizes, self._device, dtype or self._dtype, self._seed)
        except (ArithmeticError, LookupError, RuntimeError, ValueError):  # such as an index below 0
            return None
        if check is None:
            return None
        # Which algorithms are on offer is declared for the typical sizes only.
        probes = [probe for probe in check.probes if probe is not algorithms.PROBE] if full else [first_call.PROBE]
        return dataclasses.replace(check, probes=probes)

    def elements(self, sizes: Sizes) -> int:
        check = self.check_at(sizes)
        return costs.elements(check.call) if check else 0

    def verdict(self, sizes: Sizes, full: bool = False) -> Verdict:
        """Raises only after a device fault, when nothing more can be tried."""
        __tracebackhide__ = True
        if (key := (describe(sizes), full)) not in self.verdicts:
            self.verdicts[key] = self._try(sizes, full)
        return self.verdicts[key]

    def _try(self, sizes: Sizes, full: bool) -> Verdict:
        __tracebackhide__ = True
        try:
            if (check := self.check_at(sizes, full)) is None:
                return Verdict(sizes, Status.INVALID)
            if not self._is_affordable(sizes, check):
                return Verdict(sizes, Status.TOO_LARGE)
            is_short = any(sizes[name] <= _DEGENERATE_LENGTH for name in self.declaration.lengths)
            run_confirmed(check, is_degenerate=is_short and not full and costs.elements(check.call) <= _FEW_ELEMENTS)
        except CheckFailure as failure:
            if failure.device_failed:
                raise
            status = Status.REFUSED if failure.is_refusal else Status.FAILED
            return Verdict(sizes, status, failure.with_traceback(None), full)
        except torch.OutOfMemoryError:
            return Verdict(sizes, Status.TOO_LARGE)
        except InvalidInput:
            return Verdict(sizes, Status.INVALID)
        return Verdict(sizes, Status.PASSED, is_full=full)

    def _is_affordable(self, sizes: Sizes, check: Check) -> bool:
        device = "cuda" if check.call.reference_device.type == "cuda" else "cpu"
        if costs.elements(check.call) > max(_MOST_ELEMENTS[device], 3 * costs.elements(self.typical.call)):
            return False
        typical = self.declaration.typical
        long = [name for name in self.declaration.lengths if sizes[name] > max(_SHORT_LENGTH, typical[name] + 8)]
        if not long:
            return True
        # Rounded, so that neither a clash nor a refusal is likely.
        quarter = {**sizes, **{name: sizes[name] // 256 * 64 for name in long}}
        if (smaller := self.check_at(quarter)) is None:
            return True
        if (key := describe(quarter)) not in self._work:
            self._work[key] = costs.reference_work(smaller) if self._is_affordable(quarter, smaller) else math.inf
        # Taken to be quadratic, as attention is.
        return 16 * self._work[key] <= _MOST_WORK[device]

    def near(self, sizes: Sizes, name: str, length: int) -> Verdict:
        """Tries a length and, while that is refused or invalid, ever rounder ones above it."""
        __tracebackhide__ = True
        verdict = Verdict({**sizes, name: length}, Status.INVALID)
        for rounded in self._roundings(sizes, name, length):
            verdict = self.verdict({**sizes, name: rounded})
            if verdict.status not in (Status.REFUSED, Status.INVALID):
                break
        return verdict

    def _roundings(self, sizes: Sizes, name: str, length: int) -> list[int]:
        # Groups and heads divide other sizes.
        others = [value for value in sizes.values() if type(value) is int and 0 < value <= 2 * length]
        steps = {1, *others, *(2**power for power in range((length - 1).bit_length() + 1))}
        allowed = (self.declaration.sizes[name].at_least(length + -length % step) for step in steps)
        return sorted({value for value in allowed if value is not None})

    @functools.cached_property
    def smallest_guess(self) -> Sizes:
        return {name: _small(size) for name, size in self.declaration.sizes.items()}

    @functools.cached_property
    def small(self) -> Sizes:
        """Sizes at which the operator is right and a call costs little; failing that, the typical ones."""
        if self.verdict(self.smallest_guess).passed:
            return self.smallest_guess
        sizes = self.declaration.typical
        # The second round shrinks a size that had to wait for one that divides it.
        for name in 2 * self.declaration.lengths:
            size, start = self.declaration.sizes[name], max(self.smallest_guess[name], 1)
            tries = (size.at_least(start << power) for power in range(sizes[name].bit_length()))
            smaller = ({**sizes, name: length} for length in tries if length is not None and length < sizes[name])
            sizes = next((each for each in smaller if self.verdict(each).passed), sizes)
        return sizes

    def around(self, length: int, most: int = CHEAP, step: int = 4) -> Iterator[Verdict]:
        """Brings every length near this one, each `step` past the last: all at once, as far as `most` elements go."""
        __tracebackhide__ = True
        reached: Verdict | None = None
        for place, name in enumerate(self.declaration.lengths):
            target = length + step * place
            if reached and self.elements({**reached.sizes, name: target}) > most:
                yield reached
                reached = None
            if (verdict := self.near(reached.sizes if reached else self.small, name, target)).passed:
                reached = verdict
            elif verdict.status is Status.FAILED:
                yield verdict
        if reached:
            yield reached

    def right_around(self, length: int, step: int = 4) -> list[Sizes]:
        """The sizes of `around` at which the operator is right; failing that, the small ones."""
        found = [each.sizes for each in self.around(length, step=step) if each.passed]
        return found or [self.small]

    def quick_along_each(self, length: int) -> list[Sizes]:
        """Each length in turn near this one, with the others small, where the operator is right and not slow."""
        quick = [name for name in self.declaration.lengths if self.is_quick({**self.small, name: length}, name)]
        return [verdict.sizes for name in quick if (verdict := self.near(self.small, name, length)).passed]

    def python_calls(self, sizes: Sizes, name: str) -> float:
        """Predicts `costs.python_calls` from two short values of this length."""
        measured = {}
        for length in _COUNTED_LENGTHS:
            short = self.near(sizes, name, length)
            if short.passed and (check := self.check_at(short.sizes)):
                if (key := describe(short.sizes)) not in self._calls:
                    self._calls[key] = costs.python_calls(check)
                measured[short.sizes[name]] = self._calls[key]
        if len(measured) < 2:
            return sum(measured.values())
        slope, intercept = statistics.linear_regression(list(measured), list(measured.values()))
        return float(intercept + slope * sizes[name])

    def is_quick(self, sizes: Sizes, name: str) -> bool:
        """Whether a few dozen calls at these sizes are bearable."""
        return self.python_calls(sizes, name) <= _QUICK_CALLS


def _small(size: Size) -> object:
    if size.is_length:
        # A long axis keeps a whole vector, and so the aligned path. Only a short one may become degenerate.
        length = 8 if size.typical >= 64 else 4 if size.typical >= 8 else 2
        return min(size.typical, size.at_least(length) or size.typical)
    if all(type(value) is int and value > 0 for value in size.allowed):
        return min(size.allowed)
    return size.typical
