"""Takes a region tile by tile: the screen clears what it can, and the rest is judged exactly in batches."""

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from devtest.compare import scratch
from devtest.compare.mismatches import Index, Mismatches
from devtest.compare.reading import BFLOAT16, FLOAT32, widened
from devtest.compare.rule import Rule
from devtest.compare.screen import EQUALITY, Screen, Sorting, screen_for
from devtest.compare.tally import Tally
from devtest.compare.tiles import Order, Tile, memory_order, rearranged, tiles, unravel, working_order
from devtest.compare.verdicts import Array

# The screen goes back to its cheapest test after this many tiles, in case the need for more was local.
_RETRY = 32
# Doubtful elements wait until there are this many, since a call of the judge costs as much as thousands of them.
_BATCH = 2**12
# A tile is largely wrong if more than one element in this many is. Then sorting out costs less than judging them all.
_LARGELY = 64
# Sorting out needs records to beat. The first come from elements this far apart, which few rows are in step with.
_PREVIEW_STEP = 61


class Sweep:
    """One comparison's way through its regions."""

    def __init__(self, shape: Index, rule: Rule) -> None:
        self._shape = shape
        self._rule = rule
        self._buffers = scratch.borrow()
        self._tally: Tally | None = None
        self._effort = EQUALITY
        self._tiles_seen = 0
        self._largely_wrong = False

    def cover(self, actual: Array, expected: Array, origin: Index) -> None:
        screen = screen_for(self._rule, *(FLOAT32 if x.dtype == BFLOAT16 else x.dtype for x in (actual, expected)))
        order = working_order(actual, expected)
        ledger = None
        for tile, left, right in self._tiles(actual.transpose(order), expected.transpose(order)):
            if not (sorting := self._screen(screen, left, right)):
                continue
            self._tally = self._tally or Tally(self._shape, self._rule)
            ledger = ledger or _Ledger(self._tally, actual.shape, origin, order, self._buffers)
            if not self._tally.records[0] and not self._largely_wrong and sorting.doubtful > _BATCH:
                ledger.preview(tile, left, right)
                sorting = self._sort_out(screen, left, right) or sorting
            self._largely_wrong = ledger.enter(tile, left, right, sorting) > left.size // _LARGELY
        if ledger:
            ledger.close()

    def _tiles(self, actual: Array, expected: Array) -> Iterator[tuple[Tile, Array, Array]]:
        straight = tuple(range(actual.ndim))
        left_order, right_order = _crosswise_order(actual), _crosswise_order(expected)
        for tile in tiles(actual.shape, scratch.TILE, straight, left_order or right_order or straight):
            left = rearranged(actual[tile], left_order, self._buffers, "left") if left_order else actual[tile]
            right = rearranged(expected[tile], right_order, self._buffers, "right") if right_order else expected[tile]
            yield tile, widened(left, self._buffers, "actual"), widened(right, self._buffers, "expected")

    def _screen(self, screen: Screen, actual: Array, expected: Array) -> Sorting | None:
        """None if the whole tile passes."""
        if self._largely_wrong and (sorting := self._sort_out(screen, actual, expected)):
            return sorting
        self._tiles_seen += 1
        effort = self._effort if self._tiles_seen % _RETRY else EQUALITY
        cleared, effort = screen.look(actual, expected, effort, self._buffers)
        if cleared is None:
            self._effort = effort
        return None if cleared is None else Sorting(cleared)

    def _sort_out(self, screen: Screen, actual: Array, expected: Array) -> Sorting | None:
        assert self._tally is not None
        return screen.sort_out(actual, expected, self._tally.records, self._tally.has_seen_nan, self._buffers)

    def finish(self) -> Mismatches | None:
        self._buffers.give_back()
        return self._tally.result() if self._tally else None


def _crosswise_order(values: Array) -> Order | None:
    """Its order in memory, if its last axis is not the fastest."""
    if values.flags.c_contiguous or not values.strides[-1]:
        return None
    order = memory_order(values.shape, values.strides)
    return order if order[-1] != values.ndim - 1 else None


@dataclass(frozen=True)
class _Doubts:
    """Elements of one tile that wait for the judge. No `positions` means the whole tile."""

    tile: Tile
    positions: Array | None
    actual: Array
    expected: Array


class _Ledger:
    """The mismatches of one region. Axis `i` of its tiles is axis `order[i]` of the tensor."""

    def __init__(self, tally: Tally, shape: Index, origin: Index, order: Order, buffers: scratch.Buffers) -> None:
        self._tally = tally
        self._origin = origin
        self._back = sorted(range(len(order)), key=order.__getitem__)
        self._mask = buffers.array("mask", tuple(shape[axis] for axis in order), np.dtype(bool))
        self._mask.fill(False)
        self._touched: list[slice] = []
        self._waiting: list[_Doubts] = []
        self._waiting_size = 0

    def preview(self, tile: Tile, actual: Array, expected: Array) -> None:
        left, right = (values.reshape(-1)[::_PREVIEW_STEP] for values in (actual, expected))
        self._tally.preview(left, right, lambda at: self._index(tile, at * _PREVIEW_STEP))

    def _index(self, tile: Tile, position: int) -> Index:
        offsets = unravel(position, self._mask[tile].shape)
        moves = [tile[axis].start + offsets[axis] for axis in self._back]
        return tuple(start + move for start, move in zip(self._origin, moves, strict=True))

    def enter(self, tile: Tile, actual: Array, expected: Array, sorting: Sorting) -> int:
        """Returns how many elements of the tile are wrong or in doubt."""
        self._touched.append(tile[0])
        settled, known = sorting.settled, 0
        if sorting.wrong is not None:
            known = self._tally.add_known(actual, sorting.wrong, sorting.nans)
            self._mask[tile] = sorting.wrong
        doubtful = sorting.doubtful
        if not known and doubtful > settled.size // 4:
            self._judge([_Doubts(tile, None, actual.reshape(-1), expected.reshape(-1))])
        elif doubtful:
            positions = np.flatnonzero(~settled)
            self._waiting.append(_Doubts(tile, positions, *(x.reshape(-1)[positions] for x in (actual, expected))))
            self._waiting_size += doubtful
            if self._waiting_size >= _BATCH:
                self._judge_waiting()
        return known + doubtful

    def _judge_waiting(self) -> None:
        if self._waiting:
            self._judge(self._waiting)
        self._waiting, self._waiting_size = [], 0

    def _judge(self, batch: list[_Doubts]) -> None:
        starts = [0, *itertools.accumulate(len(doubts.actual) for doubts in batch)]

        def index_of(at: int) -> Index:
            number = bisect.bisect_right(starts, at) - 1
            doubts, at = batch[number], at - starts[number]
            return self._index(doubts.tile, at if doubts.positions is None else doubts.positions.item(at))

        actual, expected = [doubts.actual for doubts in batch], [doubts.expected for doubts in batch]
        wrong = self._tally.judge(_joined(actual), _joined(expected), index_of)
        for doubts, start, stop in zip(batch, starts, starts[1:], strict=False):
            mask = self._mask[doubts.tile]
            if doubts.positions is None:
                mask[...] = wrong[start:stop].reshape(mask.shape)
            else:
                mask.put(doubts.positions, wrong[start:stop])

    def close(self) -> None:
        self._judge_waiting()
        first, last = self._touched[0].start, self._touched[-1].stop
        origin = [start + first * (axis == 0) for start, axis in zip(self._origin, self._back, strict=True)]
        self._tally.locator.add(self._mask[first:last].transpose(self._back), origin)


def _joined(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
