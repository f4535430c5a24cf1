"""Settles the elements of one tile that might be wrong. Where they are many, only a few need the exact verdict."""

from collections.abc import Iterator, Sequence

import numpy as np

from devtest.compare.dense.summary import Leaders, SampleAt, Summary, indices_of
from devtest.compare.dense.tiles import RUN, Order, inverse, ravel, tiles, unravel
from devtest.compare.dense.verdicts import Array, same_values
from devtest.compare.host.screen import Measurement
from devtest.compare.mismatches import TIE, Index, Sample

# Sorting out more suspects than this costs less than judging them all.
MANY = 2**12
# The exact verdict takes at most this many elements at once, which bounds its memory.
_BATCH = 2**14
# A measured error is too small by less than this share of itself.
_ROUNDING = 2.0**-21


class Suspects:
    """Axis `i` of the tile is axis `order[i]` of the tensor, and starts at `corner[i]`. Masks and positions are flat.

    Both ways through it tell the summary of every mismatch, and return their number.
    """

    def __init__(self, actual: Array, expected: Array, corner: Sequence[int], order: Order, summary: Summary) -> None:
        self._actual, self._expected, self._corner, self._summary = actual, expected, corner, summary
        self._order, self._back = order, inverse(order)
        self._origin = tuple(corner[axis] for axis in self._back)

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
            self._rank(measured.past, measured.peaks, self._summary.absolute)
            if not np.isnan(self._summary.relative.bar(self._origin)):
                self._rank(*measured.relative(), self._summary.relative)
        actual, expected = self._actual, self._expected
        if count - known > MANY:
            suspect &= ~same_values(actual, expected, self._summary.rule).reshape(-1)
            count = int(np.count_nonzero(suspect))
            if not measured.is_finite and count > known:
                special = suspect & ~(np.isfinite(actual) & np.isfinite(expected)).reshape(-1)
                mask, left, right = map(self._upright, (special, actual, expected))
                self._summary.add_specials(mask, left, right, self._origin, self._sample)
                wrong |= special
        return self._judge_many(suspect, count, np.greater(suspect, wrong, wrong) if count > known else None)

    def _judge_few(self, positions: Array) -> int:
        if not len(positions):
            return 0
        positions = self._by_index(positions)
        indices = indices_of(positions, self._actual.shape, self._corner)[self._back, :]
        return self._summary.add_few(indices, _take(self._actual, positions), _take(self._expected, positions))

    def _judge_many(self, suspect: Array, count: int, doubts: Array | None) -> int:
        """Of the `count` suspects, those outside `doubts` are known to be wrong."""
        for positions in () if doubts is None else map(self._by_index, _batches(np.flatnonzero(doubts))):
            suspect[positions] = verdicts = self._summary.judge(*self._gathered(positions))
            count -= len(positions) - int(np.count_nonzero(verdicts))
        if count:
            mask, actual = self._upright(suspect), self._upright(self._actual)
            self._summary.add_mask(mask, self._origin, count, lambda value: mask & (actual != value))
        return count

    def _rank(self, errors: Array, peaks: Array, leaders: Leaders) -> None:
        """First the likely leaders raise the bar. Then come any others whose measured errors still reach it."""
        likely = np.sort(peaks)[-leaders.size :].item(0) * (1 - 4 * TIE)
        floor = max(_lowered(leaders.bar(self._origin), errors), likely)
        self._rank_above(floor, errors, peaks, leaders)
        if (bar := _lowered(leaders.bar(self._origin), errors)) < floor:
            self._rank_above(bar, errors, peaks, leaders)

    def _rank_above(self, floor: float, errors: Array, peaks: Array, leaders: Leaders) -> None:
        starts = (np.flatnonzero(peaks >= floor) * RUN).tolist()
        if len(starts) * RUN <= 2 * _BATCH:
            if hits := [start + np.flatnonzero(errors[start : start + RUN] >= floor) for start in starts]:
                self._summary.rank(*self._gathered(self._by_index(np.concatenate(hits))))
            return
        # So many are ties, of which the first win: in the order of the indices, the bar soon passes them all.
        upright, straight, greatest = self._upright(errors), tuple(range(len(self._order))), float(peaks.max())
        for tile in tiles(upright.shape, _BATCH, straight, straight):
            place = [cut.start for cut in tile]
            if not (floor := max(_lowered(leaders.bar(self._index(place)), errors), floor)) <= greatest:
                return
            if len(found := np.flatnonzero(upright[tile] >= floor)):
                places = indices_of(found, upright[tile].shape, place)[self._order, :]
                self._summary.rank(*self._gathered(ravel(places, self._actual.shape)))

    def _upright(self, values: Array) -> Array:
        """A view with the tensor's own order of axes."""
        return values.reshape(self._actual.shape).transpose(self._back)

    def _by_index(self, positions: Array) -> Array:
        """Takes them in rising order."""
        if self._order == tuple(sorted(self._order)):
            return positions
        places, shape = np.unravel_index(positions, self._actual.shape), self._upright(self._actual).shape
        return positions[np.argsort(ravel([places[axis] for axis in self._back], shape))]

    def _gathered(self, positions: Array) -> tuple[Array, Array, SampleAt]:
        actual, expected = _take(self._actual, positions), _take(self._expected, positions)

        def sample(at: int) -> Sample:
            place = unravel(positions.item(at), self._actual.shape)
            return Sample(self._index([place[axis] for axis in self._back]), actual.item(at), expected.item(at))

        return actual, expected, sample

    def _sample(self, position: int) -> Sample:
        """At a flat position of the upright tile."""
        actual, expected = self._upright(self._actual), self._upright(self._expected)
        place = unravel(position, actual.shape)
        return Sample(self._index(place), actual.item(place), expected.item(place))

    def _index(self, place: Sequence[int]) -> Index:
        return tuple([start + offset for start, offset in zip(self._origin, place, strict=True)])


def _lowered(bar: float, errors: Array) -> float:
    """The least that can be measured for an error that reaches it. Zero is in doubt, and is judged anyway."""
    return max(bar * (1 - _ROUNDING), float(np.finfo(errors.dtype).smallest_subnormal))


def _batches(positions: Array) -> Iterator[Array]:
    return (positions[start : start + _BATCH] for start in range(0, len(positions), _BATCH))


def _take(values: Array, positions: Array) -> Array:
    """`take` would copy all of an array that is not contiguous."""
    return values.take(positions) if values.flags.c_contiguous else values[np.unravel_index(positions, values.shape)]
