"""Gathers the statistics of mismatches piece by piece, in memory that does not grow with their number."""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from devtest.compare.dense.verdicts import Array, Special, greatest_ratio, judge
from devtest.compare.mismatches import WORST, Mismatches, Sample, SpecialMismatches
from devtest.compare.patterns import Locator
from devtest.compare.rule import Number, Rule

_SampleAt = Callable[[int], Sample]


class Summary:
    """Every mismatch goes to `count`. Those that may be special or among the worst go to `judge` or `rank` first."""

    def __init__(self, shape: Sequence[int], rule: Rule) -> None:
        self.rule = rule
        self._locator = Locator(shape)
        self._total = math.prod(shape)
        self._count = 0
        self._worst: list[tuple[float, Sample]] = []
        self._worst_relative: tuple[float, Sample] | None = None
        self._specials: dict[Special, SpecialMismatches] = {}
        self._constant: Number | None = None

    @property
    def records(self) -> tuple[float, float]:
        """The excess and the relative excess that a mismatch has to beat to be shown."""
        least_shown = self._worst[-1][0] if len(self._worst) == WORST else 0
        return least_shown, self._worst_relative[0] if self._worst_relative else 0

    def judge(self, actual: Array, expected: Array, sample: _SampleAt) -> Array:
        """Takes two one-dimensional arrays, and returns the mask of their mismatches."""
        verdicts = judge(actual, expected, self.rule)
        mask = verdicts.mismatched()
        self._note_worst_relative(verdicts.relative_excess, sample)
        self._note_worst(verdicts.excess, sample)
        if verdicts.special is not None:
            self.add_specials(verdicts.special, sample)
        return mask

    def rank(self, actual: Array, expected: Array, sample: _SampleAt) -> None:
        """As `judge`, but for the records alone, so that an element may come more than once."""
        verdicts = judge(actual, expected, self.rule)
        self._note_worst_relative(verdicts.relative_excess, sample)
        self._note_worst(verdicts.excess, sample)

    def add_specials(self, special: Array, sample: _SampleAt) -> None:
        """Takes each element's `Special`, or 0."""
        for kind in Special:
            hits = special == kind.value
            if count := int(np.count_nonzero(hits)):
                known = self._specials.get(kind) or SpecialMismatches(kind, 0, sample(int(hits.argmax())))
                self._specials[kind] = replace(known, count=known.count + count)

    def count(self, mask: Array, origin: Sequence[int], count: int, other_than: Callable[[Number], Array]) -> None:
        """Takes a mask of mismatches that starts at `origin`, their number, and which of them lack a given value."""
        if not self._count:
            shown = [sample for _, sample in self._worst] or [group.example for group in self._specials.values()]
            self._constant = shown[0].actual if len({sample.actual for sample in shown}) == 1 else None
        if self._constant is not None and other_than(self._constant).any():
            self._constant = None
        self._count += count
        self._locator.add(mask, origin, count)

    def _note_worst(self, excess: Array, sample: _SampleAt) -> None:
        while (past := excess.item(at := int(excess.argmax()))) > self.records[0]:
            found = sample(at)
            if all(found.index != known.index for _, known in self._worst):
                bisect.insort(self._worst, (past, found), key=lambda entry: -entry[0])
                del self._worst[WORST:]
            excess[at] = 0

    def _note_worst_relative(self, relative: Array, sample: _SampleAt) -> None:
        if relative.item(at := greatest_ratio(relative)) > self.records[1]:
            self._worst_relative = (relative.item(at), sample(at))

    def result(self) -> Mismatches | None:
        if not self._count:
            return None
        worst = [sample for _, sample in self._worst]
        if self._worst_relative and self._worst_relative[1] not in worst:
            worst.append(self._worst_relative[1])
        specials = tuple(self._specials[kind] for kind in sorted(self._specials))
        return Mismatches(self._count, self._total, tuple(worst), specials, self._locator.describe(), self._constant)
