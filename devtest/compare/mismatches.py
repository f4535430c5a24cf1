"""What is known about the elements that differ."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from devtest.compare.rule import Number, exact_error, is_finite
from devtest.compare.verdicts import Special

Index = tuple[int, ...]
WORST = 5


@dataclass(frozen=True)
class Sample:
    index: Index
    actual: Number
    expected: Number


@dataclass(frozen=True)
class SpecialMismatches:
    kind: Special
    count: int
    example: Sample


@dataclass(frozen=True)
class Mismatches:
    """How two tensors differ.

    Attributes:
        count: All mismatches, NaNs and infinities among them.
        worst: The finite ones furthest past the tolerance, in that order, then the one that needs the largest rtol.
        pattern: Where they lie.
        constant: The value of `actual` at every mismatch, if there is just one.
    """

    count: int
    total: int
    worst: tuple[Sample, ...]
    specials: tuple[SpecialMismatches, ...] = ()
    pattern: str | None = None
    constant: Number | None = None

    @staticmethod
    def of_samples(samples: Sequence[Sample], total: int) -> "Mismatches":
        """From a list of all the mismatches."""
        kinds: dict[Special, list[Sample]] = {}
        errors = {}
        for sample in samples:
            actual, expected = sample.actual, sample.expected
            if is_finite(actual) and is_finite(expected):
                errors[sample] = exact_error(actual, expected)
            else:
                kind = Special((actual != actual) + 2 * (expected != expected) or Special.INFINITY)
                kinds.setdefault(kind, []).append(sample)
        worst = heapq.nlargest(WORST, errors, key=lambda sample: errors[sample][0])
        worst += heapq.nsmallest(1, errors, key=lambda sample: errors[sample][1] / errors[sample][0])
        specials = tuple(SpecialMismatches(kind, len(group), group[0]) for kind, group in sorted(kinds.items()))
        return Mismatches(len(samples), total, tuple(dict.fromkeys(worst)), specials)

    def relocated(self, locate: Callable[[Index], Index], total: int) -> "Mismatches":
        """For values that were gathered from a larger tensor: `locate` gives an index in that one."""

        def moved(sample: Sample) -> Sample:
            return replace(sample, index=locate(sample.index))

        specials = tuple(replace(group, example=moved(group.example)) for group in self.specials)
        return replace(self, total=total, worst=tuple(map(moved, self.worst)), specials=specials, pattern=None)
