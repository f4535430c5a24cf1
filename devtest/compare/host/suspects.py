"""Settles the suspects of one tile. Where they are many, only a few need the exact judge."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from devtest.compare.dense.summary import Summary
from devtest.compare.dense.tiles import Order, inverse, unravel
from devtest.compare.dense.verdicts import Array, same_values, special_kinds
from devtest.compare.host.screen import RUN, Measurement, shrunk
from devtest.compare.mismatches import TIE, WORST, Index, Sample
from devtest.compare.rule import Number

# Sorting out more suspects than this costs less than judging them all.
MANY = 2**12
# The judge takes at most this many elements at once, which bounds its memory.
_BATCH = 2**15


class Suspects:
    """Axis `i` of the tile is axis `order[i]` of the tensor, and starts at `corner[i]`. Masks and positions are flat.

    Both ways through it tell the summary of every mismatch, and return their number.
    """

    def __init__(self, actual: Array, expected: Array, corner: Sequence[int], order: Order, summary: Summary) -> None:
        self._actual, self._expected, self._corner, self._summary = actual, expected, corner, summary
        self._back = inverse(order)

    def judge_all(self, suspect: Array) -> int:
        if (count := int(np.count_nonzero(suspect))) <= MANY:
            return self._judge_few(np.flatnonzero(suspect))
        return self._judge_many(suspect, count, suspect)

    def sort_out(self, measured: Measurement) -> int:
        if (positions := measured.few_suspects()) is not None:
            return self._judge_few(positions)
        suspect, wrong = measured.masks()
        if (count := int(np.count_nonzero(suspect))) <= MANY:
            return self._judge_few(np.flatnonzero(suspect))
        if known := int(np.count_nonzero(wrong)):
            self._rank(measured)
        actual, expected = self._actual, self._expected
        if count - known > MANY:
            same = same_values(actual, expected, self._summary.rule)
            suspect &= ~same.reshape(-1)
            count = int(np.count_nonzero(suspect))
            if not measured.is_finite and count > known:
                ordinary = same | (np.isfinite(actual) & np.isfinite(expected))
                special = special_kinds(actual, expected, ordinary).reshape(-1)
                self._summary.add_specials(special, self._sample)
                wrong |= special > 0
        return self._judge_many(suspect, count, np.greater(suspect, wrong, wrong) if count > known else None)

    def _judge_few(self, positions: Array) -> int:
        """Their mask spans only the box around them."""
        if len(positions):
            positions = positions[self._summary.judge(*self._gathered(positions))]
        if len(positions):
            places = np.array(np.unravel_index(positions, self._actual.shape))
            first, last = places.min(1), places.max(1)
            mask = np.zeros(last - first + 1, bool)
            mask[tuple(places - first[:, None])] = True
            self._report(mask, first.tolist(), len(positions), lambda value: _take(self._actual, positions) != value)
        return len(positions)

    def _judge_many(self, suspect: Array, count: int, doubts: Array | None) -> int:
        """Of the `count` suspects, those outside `doubts` are known to be wrong."""
        for positions in () if doubts is None else _batches(doubts):
            suspect[positions] = verdicts = self._summary.judge(*self._gathered(positions))
            count -= len(positions) - int(np.count_nonzero(verdicts))
        if count:
            mask = suspect.reshape(self._actual.shape)
            self._report(mask, [0] * mask.ndim, count, lambda value: mask & (self._actual != value))
        return count

    def _report(self, mask: Array, first: Sequence[int], count: int, other_than: Callable[[Number], Array]) -> None:
        """`mask` starts at `first` in the tile."""
        self._summary.count(mask.transpose(self._back), self._index(first), count, other_than)

    def _rank(self, measured: Measurement) -> None:
        """First the likely leaders set the records. Then come any others whose measured errors still beat those."""
        past, peaks = measured.past, measured.peaks
        bar, relative_bar = self._bars(past)
        runs = np.argsort(-peaks, kind="stable")[:WORST]
        least_peak = peaks[runs[-1]]
        starts = (runs[peaks[runs] > bar] * RUN).tolist()
        leaders = [start + np.flatnonzero(past[start : start + RUN] >= least_peak) for start in starts]
        # Nothing beats an error where zero is expected.
        relative, at = measured.relative() if relative_bar < math.inf else (past, 0)
        if relative.item(at) > relative_bar:
            leaders.append(np.array([at]))
        if not leaders:
            return
        self._summary.rank(*self._gathered(np.sort(np.concatenate(leaders))))
        bar, relative_bar = self._bars(past)
        if least_peak > bar or relative.item(at) > relative_bar:
            for positions in _batches((past > bar) | (relative > relative_bar)):
                self._summary.rank(*self._gathered(positions))

    def _bars(self, like: Array) -> list[float]:
        """The measured excess and relative excess up to which an element at most ties with the records."""
        records = self._summary.records
        return [shrunk(record * (1 + TIE), like.dtype).item() if record < math.inf else record for record in records]

    def _gathered(self, positions: Array) -> tuple[Array, Array, Callable[[int], Sample]]:
        actual, expected = _take(self._actual, positions), _take(self._expected, positions)
        return actual, expected, lambda at: self._sample(positions.item(at))

    def _sample(self, position: int) -> Sample:
        place = unravel(position, self._actual.shape)
        return Sample(self._index(place), self._actual.item(place), self._expected.item(place))

    def _index(self, place: Sequence[int]) -> Index:
        return tuple([self._corner[axis] + place[axis] for axis in self._back])


def _batches(mask: Array) -> Iterator[Array]:
    positions = np.flatnonzero(mask)
    return (positions[start : start + _BATCH] for start in range(0, len(positions), _BATCH))


def _take(values: Array, positions: Array) -> Array:
    """`take` would copy all of an array that is not contiguous."""
    return values.take(positions) if values.flags.c_contiguous else values[np.unravel_index(positions, values.shape)]
