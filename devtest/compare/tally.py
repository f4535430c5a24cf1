"""Gathers the statistics of mismatches piece by piece, in memory that does not grow with their number."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from devtest.compare.mismatches import WORST, Index, Mismatches, Sample, SpecialMismatches
from devtest.compare.patterns import Locator
from devtest.compare.rule import Number, Rule
from devtest.compare.verdicts import Array, Special, judge

_SampleAt = Callable[[int], Sample]


class Tally:
    """Values go to `judge` or, if known to be wrong and below the records, to `add_known`; places go to `locator`."""

    def __init__(self, shape: Sequence[int], rule: Rule) -> None:
        self.locator = Locator(shape)
        self._rule = rule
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

    @property
    def has_seen_nan(self) -> bool:
        return Special.NAN_IN_ACTUAL in self._specials

    def judge(self, actual: Array, expected: Array, index_of: Callable[[int], Index]) -> Array:
        """Takes two one-dimensional arrays, and returns the mask of their mismatches."""
        sample = _sampler(actual, expected, index_of)
        verdicts = judge(actual, expected, self._rule)
        mask = verdicts.mismatched()
        if self.add_known(actual, mask):
            self._note_worst_relative(verdicts.relative_excess, sample)
            self._note_worst(verdicts.excess, sample)
            if verdicts.special is not None:
                self._note_specials(verdicts.special, sample)
        return mask

    def preview(self, actual: Array, expected: Array, index_of: Callable[[int], Index]) -> None:
        """Sets the records from a few elements, and counts none: they must still come the usual way."""
        sample, verdicts = _sampler(actual, expected, index_of), judge(actual, expected, self._rule)
        self._note_worst_relative(verdicts.relative_excess, sample)
        self._note_worst(verdicts.excess, sample)

    def add_known(self, actual: Array, mask: Array, nans: int = 0) -> int:
        """Counts the mismatches under `mask`. `nans` of them are NaN in actual only, which needs `has_seen_nan`."""
        if nans:
            group = self._specials[Special.NAN_IN_ACTUAL]
            self._specials[group.kind] = replace(group, count=group.count + nans)
        count = int(np.count_nonzero(mask))
        if count and (not self._count or self._constant is not None):
            first = actual.flat[int(mask.argmax())]
            is_constant = (not self._count or self._constant == first.item()) and not (mask & (actual != first)).any()
            self._constant = first.item() if is_constant else None
        self._count += count
        return count

    def _note_worst(self, excess: Array, sample: _SampleAt) -> None:
        while excess.item(at := int(excess.argmax())) > self.records[0]:
            found = sample(at)
            if all(found.index != known.index for _, known in self._worst):  # a preview may have had it
                self._worst.append((excess.item(at), found))
                self._worst.sort(key=lambda entry: -entry[0])
                del self._worst[WORST:]
            excess[at] = 0

    def _note_worst_relative(self, relative: Array, sample: _SampleAt) -> None:
        at = int(relative.argmax())
        if math.isnan(relative.item(at)):  # zero over zero
            at = int(np.fmax(relative, 0, out=relative).argmax())
        if relative.item(at) > self.records[1]:
            self._worst_relative = (relative.item(at), sample(at))

    def _note_specials(self, special: Array, sample: _SampleAt) -> None:
        for kind in Special:
            hits = special == kind.value
            if count := int(np.count_nonzero(hits)):
                known = self._specials.get(kind) or SpecialMismatches(kind, 0, sample(int(hits.argmax())))
                self._specials[kind] = replace(known, count=known.count + count)

    def result(self) -> Mismatches | None:
        if not self._count:
            return None
        worst = [sample for _, sample in self._worst]
        if self._worst_relative and self._worst_relative[1] not in worst:
            worst.append(self._worst_relative[1])
        specials = tuple(self._specials[kind] for kind in sorted(self._specials))
        return Mismatches(self._count, self._total, tuple(worst), specials, self.locator.describe(), self._constant)


def _sampler(actual: Array, expected: Array, index_of: Callable[[int], Index]) -> _SampleAt:
    return lambda at: Sample(index_of(at), actual.item(at), expected.item(at))
