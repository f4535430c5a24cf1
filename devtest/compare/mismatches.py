"""What is known about the elements that differ."""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from devtest.compare.dense.verdicts import Special
from devtest.compare.rule import Number, Rule, exact_error, excess, is_finite

Index = tuple[int, ...]
WORST = 5
# Errors that differ by less than this share count as equally bad, so that a tensor full of ties is still quick.
TIE = 2.0**-17
# By whether actual and expected are NaN.
_KINDS = {
    (True, False): Special.NAN_IN_ACTUAL,
    (False, True): Special.NAN_IN_EXPECTED,
    (True, True): Special.NAN_IN_BOTH,
    (False, False): Special.INFINITY,
}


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
    def of_samples(samples: Sequence[Sample], total: int, rule: Rule) -> "Mismatches":
        """From a list of all the mismatches."""
        finite, specials = [], []
        for sample in samples:
            actual, expected = sample.actual, sample.expected
            if is_finite(actual) and is_finite(expected):
                finite.append(sample)
            else:
                kind = _KINDS[actual != actual, expected != expected]
                specials.append(SpecialMismatches(kind, 1, sample))
        return Mismatches(len(samples), total, _worst_of(finite, rule), _by_kind(specials))

    def joined(self, other: "Mismatches", rule: Rule) -> "Mismatches":
        """With those of another part of the same tensor. Both must be `relocated` to it."""
        return Mismatches(
            self.count + other.count,
            self.total,
            _worst_of([*self.worst, *other.worst], rule),
            _by_kind([*self.specials, *other.specials]),
            constant=self.constant if self.constant == other.constant else None,
        )

    def relocated(self, locate: Callable[[Index], Index], total: int) -> "Mismatches":
        """For values that were gathered from a larger tensor: `locate` gives an index in that one."""

        def moved(sample: Sample) -> Sample:
            return replace(sample, index=locate(sample.index))

        specials = tuple(replace(group, example=moved(group.example)) for group in self.specials)
        return replace(self, total=total, worst=tuple(map(moved, self.worst)), specials=specials, pattern=None)


def _worst_of(samples: Sequence[Sample], rule: Rule) -> tuple[Sample, ...]:
    if len(samples) < 2:
        return tuple(samples)
    rtol, atol = map(Fraction, rule.floats)
    absolute, relative = {}, {}
    for sample in samples:
        errors = [exact_error(*pair) for pair in rule.parts(sample.actual, sample.expected)]
        parts = [(excess(distance, magnitude, rtol, atol), magnitude) for distance, magnitude in errors]
        absolute[sample] = max(past for past, _ in parts)
        relative[sample] = max(
            past / magnitude if magnitude else math.inf if past > 0 else 0 for past, magnitude in parts
        )
    worst = heapq.nlargest(WORST, samples, key=absolute.__getitem__)
    return tuple(dict.fromkeys([*worst, max(samples, key=relative.__getitem__)]))


def _by_kind(groups: Sequence[SpecialMismatches]) -> tuple[SpecialMismatches, ...]:
    merged: dict[Special, SpecialMismatches] = {}
    for group in groups:
        known = merged.get(group.kind)
        merged[group.kind] = replace(known, count=known.count + group.count) if known else group
    return tuple(merged[kind] for kind in sorted(merged))
