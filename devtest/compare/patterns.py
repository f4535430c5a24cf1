"""Finds where mismatches lie ("all in the last 3 columns"), in memory that does not grow with the tensor."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from devtest.compare.dense.tiles import SHORT_ROW, inverse, longest_last, memory_order, ravel, unravel
from devtest.compare.dense.verdicts import Array

_LISTED = 4
# A pattern is reported only if scattered mismatches would form it less often than this.
_CHANCE = 0.02


@dataclass(frozen=True)
class Spread:
    """A set of integers: all are `low + k * step` and at most `high`. `members` lists them while they are few."""

    low: int
    high: int
    step: int
    members: frozenset[int] | None

    @staticmethod
    def of(hits: Array, start: int) -> "Spread":
        """The places, counted from `start`, where a one-dimensional mask is set."""
        packed = hits.tobytes()
        low, high = start + packed.find(1), start + packed.rfind(1)
        if np.count_nonzero(hits) <= _LISTED:
            members = frozenset((np.flatnonzero(hits) + start).tolist())
            return Spread(low, high, math.gcd(*(member - low for member in members)), members)
        step = 1 if (hits[1:] & hits[:-1]).any() else int(np.gcd.reduce(np.diff(np.flatnonzero(hits))))
        return Spread(low, high, step, None)

    def joined(self, other: "Spread | None") -> "Spread":
        if other is None:
            return self
        members = self.members | other.members if self.members and other.members else None
        step = math.gcd(self.step, other.step, self.low - other.low)
        few = members if members and len(members) <= _LISTED else None
        return Spread(min(self.low, other.low), max(self.high, other.high), step, few)

    def covers(self, start: int, size: int) -> bool:
        """Whether nothing from this range could change it."""
        return self.members is None and self.step == 1 and self.low <= start and start + size - 1 <= self.high


class Locator:
    """Takes the mask of mismatches piece by piece, and describes their places."""

    def __init__(self, shape: Sequence[int]) -> None:
        self._shape = tuple(shape)
        self._count = 0
        self._axes: list[Spread | None] = [None] * len(shape)
        # The least and greatest of: the flat index, and column minus row.
        self._flat = (math.inf, -math.inf)
        self._diagonals = (math.inf, -math.inf)

    def add(self, mask: Array, origin: Sequence[int], count: int) -> None:
        """`count` is how many of the mask are set."""
        if not count or not self._shape:
            return
        self._count += count
        mask = _with_long_rows(mask) if mask.ndim > 1 else mask
        for axis, (spread, start) in enumerate(zip(self._axes, origin, strict=True)):
            leads = axis == 0 and mask.ndim > 1
            if leads or spread is None or not spread.covers(start, mask.shape[axis]):
                others = tuple(other for other in range(mask.ndim) if other != axis)
                # Too few may be clear to fill one whole line.
                is_full = mask.size - count < mask.size // mask.shape[axis]
                hits = np.ones(mask.shape[axis], bool) if is_full else _any(mask, others)
                here = Spread.of(hits, start)
                self._axes[axis] = here.joined(spread)
                if leads:
                    self._add_flat(mask, origin, here.low - start, here.high - start)
        is_square = mask.ndim > 1 and self._shape[-1] == self._shape[-2] > 2
        if is_square and not self._diagonals[0] < 0 < self._diagonals[1]:
            self._add_diagonals(_any(mask, tuple(range(mask.ndim - 2))), origin[-1] - origin[-2])

    def _add_flat(self, mask: Array, origin: Sequence[int], first: int, last: int) -> None:
        """`first` and `last` are the outermost hits along the first axis."""
        for outer, inner in ((first, mask[first].tobytes().find(1)), (last, mask[last].tobytes().rfind(1))):
            flat = ravel(map(operator.add, origin, (outer, *unravel(inner, mask.shape[1:]))), self._shape)
            self._flat = (min(self._flat[0], flat), max(self._flat[1], flat))

    def _add_diagonals(self, plane: Array, shift: int) -> None:
        rows = np.flatnonzero(plane.any(1))
        for some in (rows[[0, 1 % len(rows), -1]], rows):  # a few rows mostly show that both sides are hit
            hits = plane[some]
            least = int((hits.argmax(1) - some).min()) + shift
            greatest = int((plane.shape[1] - 1 - hits[:, ::-1].argmax(1) - some).max()) + shift
            self._diagonals = (min(self._diagonals[0], least), max(self._diagonals[1], greatest))
            if self._diagonals[0] < 0 < self._diagonals[1]:
                return

    def describe(self) -> str | None:
        """Such as "all in the last 3 columns", or None if there is no pattern."""
        if self._count < 2:
            return None
        places = [self._along(axis) for axis in range(len(self._shape))]
        if diagonal := self._by_diagonal():
            places[-2:] = [diagonal]
        found = ", and ".join(filter(None, places)) or self._by_flat_index()
        return found and f"all {found}"

    def _is_telling(self, share: float, fitted: int) -> bool:
        """`fitted` is how many of the mismatches it took to define the place."""
        return share < 1 and share ** max(self._count - fitted, 0) < _CHANCE

    def _along(self, axis: int) -> str | None:
        spread, size = self._axes[axis], self._shape[axis]
        assert spread is not None
        one, many, suffix = _nouns(axis, len(self._shape))
        span = spread.high - spread.low + 1
        if spread.step > 1 and spread.members is None and self._is_telling(1 / spread.step, 2):
            return f"in {many} {spread.low} to {spread.high} in steps of {spread.step}{suffix}"
        if spread.members and len(spread.members) < span and self._is_telling(len(spread.members) / size, _LISTED):
            *others, last = sorted(spread.members)
            return f"in {many} {', '.join(map(str, others))} and {last}{suffix}"
        at_an_end = spread.low == 0 or spread.high == size - 1
        if not self._is_telling(span / size, min(span, 2) - (1 if at_an_end else 0)):
            return None
        # Scattered mismatches miss the few outermost places as well.
        if span > size / 2 and (span / size) ** self._count > _CHANCE**3:
            return None
        if at_an_end:
            return f"in the {'last' if spread.low else 'first'} {one if span == 1 else f'{span} {many}'}{suffix}"
        return f"in {one} {spread.low}{suffix}" if span == 1 else f"in {many} {spread.low} to {spread.high}{suffix}"

    def _by_diagonal(self) -> str | None:
        (least, greatest), size = self._diagonals, self._shape[-1]
        if least > greatest or least < 0 < greatest:
            return None
        if least == greatest == 0:
            return "on the diagonal" if self._is_telling(1 / size, 0) else None
        # A few rows or columns lie to one side of the diagonal anyway.
        is_wide = all(spread and spread.high - spread.low >= size / 2 for spread in self._axes[-2:])
        if is_wide and self._is_telling(0.5 + 0.5 / size, 3):
            return f"{'on or ' if 0 in (least, greatest) else ''}{'above' if least >= 0 else 'below'} the diagonal"
        return None

    def _by_flat_index(self) -> str | None:
        (first, last), total = self._flat, math.prod(self._shape)
        if first < last < first + 2 * self._count and self._is_telling((last - first + 1) / total, 2):
            return f"in flat indices {first} to {last}"
        return None


def _with_long_rows(mask: Array) -> Array:
    """The same mask, laid out so that numpy reduces it quickly."""
    order = memory_order(mask.shape, mask.strides)
    if mask.shape[order[-1]] >= SHORT_ROW:
        return mask
    order = longest_last(mask.shape, order)
    return np.ascontiguousarray(mask.transpose(order)).transpose(inverse(order))


def _any(mask: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(mask.any(axes)) if axes else mask


def _nouns(axis: int, dimensions: int) -> tuple[str, str, str]:
    if dimensions == 1:
        return "element", "elements", ""
    if axis >= dimensions - 2:
        noun = "column" if axis == dimensions - 1 else "row"
        return noun, noun + "s", f" (dimension {axis})" if dimensions > 2 else ""
    return "index", "indices", f" of dimension {axis}"


def find_pattern(mask: Array) -> str | None:
    """Describes where a whole boolean mask is set."""
    locator = Locator(mask.shape)
    locator.add(mask, (0,) * mask.ndim, int(np.count_nonzero(mask)))
    return locator.describe()
