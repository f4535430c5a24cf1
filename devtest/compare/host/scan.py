"""Takes a comparison tile by tile: a fast pass flags what might be wrong, and only that is judged exactly."""

import numpy as np

from devtest.compare.dense import buffers
from devtest.compare.dense.reading import value_dtype, widened
from devtest.compare.dense.summary import Summary
from devtest.compare.dense.tiles import Order, memory_order, rearranged, tiles, working_order
from devtest.compare.dense.verdicts import Array
from devtest.compare.host import threads
from devtest.compare.host.screen import EQUALITY, Screen, screen_for
from devtest.compare.host.shortcuts import same_arrays
from devtest.compare.host.suspects import MANY, Suspects
from devtest.compare.mismatches import Index, Mismatches

# The screen goes back to its cheapest test after this many tiles, in case the need for more was local.
_RETRY = 16


class Scan:
    """One comparison's way through its regions."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self._rule = summary.rule
        self._buffers = buffers.borrow()
        self._effort = EQUALITY
        self._tiles_seen = 0
        self._is_largely_wrong = False

    def cover(self, actual: Array, expected: Array, origin: Index) -> None:
        screen = screen_for(self._rule, value_dtype(actual), value_dtype(expected))
        order = working_order(actual, expected)
        actual, expected = actual.transpose(order), expected.transpose(order)
        corner = [origin[axis] for axis in order]
        if threads.can_screen(actual, expected, screen) and self._on_threads(screen, actual, expected, corner, order):
            return
        straight = tuple(range(actual.ndim))
        left_order, right_order = _crosswise_order(actual), _crosswise_order(expected)
        for tile in tiles(actual.shape, buffers.TILE, straight, left_order or right_order or straight):
            left = self._ready(actual[tile], left_order, "actual")
            right = self._ready(expected[tile], right_order, "expected")
            start = [first + cut.start for first, cut in zip(corner, tile, strict=True)]
            self._cover_tile(screen, left, right, start, order)

    def _on_threads(self, screen: Screen, actual: Array, expected: Array, corner: list[int], order: Order) -> bool:
        """Takes the region as one tile. False if the threads decline it."""
        if screen.subtracts_integers and same_arrays(actual, expected):  # which costs less than making them floats
            return True
        measured = threads.measure(actual, expected, screen, self._buffers)
        if not isinstance(measured, threads.Outcome):
            left, right = widened(actual, self._buffers, "actual"), widened(expected, self._buffers, "expected")
            self._suspects(left, right, corner, order).sort_out(measured)
        return measured is not threads.Outcome.DECLINED

    def _ready(self, tile: Array, crosswise: Order | None, name: str) -> Array:
        """The same values, as numpy computes on them quickly."""
        tile = rearranged(tile, crosswise, self._buffers, f"{name}, rearranged") if crosswise else tile
        return widened(tile, self._buffers, name)

    def _cover_tile(self, screen: Screen, actual: Array, expected: Array, corner: list[int], order: Order) -> None:
        if not (self._is_largely_wrong and screen.can_measure(actual, expected)):
            if (cleared := self._look(screen, actual, expected)) is None:
                return
            suspect = np.logical_not(cleared).reshape(-1)
            if np.count_nonzero(suspect) <= MANY or not screen.can_measure(actual, expected):
                self._suspects(actual, expected, corner, order).judge_all(suspect)
                return
        measured = screen.measure(actual, expected, self._buffers)
        self._is_largely_wrong = self._suspects(actual, expected, corner, order).sort_out(measured) > MANY

    def _look(self, screen: Screen, actual: Array, expected: Array) -> Array | None:
        self._tiles_seen += 1
        effort = self._effort if self._tiles_seen % _RETRY else EQUALITY
        cleared, effort = screen.look(actual, expected, effort, self._buffers)
        if cleared is None:
            self._effort = effort
        return cleared

    def _suspects(self, actual: Array, expected: Array, corner: list[int], order: Order) -> Suspects:
        return Suspects(actual, expected, corner, order, self._summary)

    def finish(self) -> Mismatches | None:
        self._buffers.give_back()
        return self._summary.result()


def _crosswise_order(values: Array) -> Order | None:
    """Its order in memory, if its last axis is not the fastest."""
    if values.flags.c_contiguous or not values.strides[-1]:
        return None
    order = memory_order(values.shape, values.strides)
    return order if order[-1] != values.ndim - 1 else None
