"""Cuts two arrays of one shape into rectangles that are compact in the memory of both."""

import itertools
import math
from collections.abc import Iterator, Sequence

from devtest.compare.scratch import CACHE_LINE, Buffers
from devtest.compare.verdicts import Array

Tile = tuple[slice, ...]
Order = tuple[int, ...]

# Where two layouts disagree, a tile takes this many elements in the second's order, then fills up in the first's.
_CROSSWISE_RUN = 256


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> Order:
    """The axes from the slowest in memory to the fastest. Those that do not move through memory come first."""
    return tuple(
        sorted(range(len(shape)), key=lambda axis: (shape[axis] > 1 and strides[axis] != 0, -abs(strides[axis])))
    )


def tiles(shape: Sequence[int], limit: int, order: Order, other_order: Order) -> Iterator[Tile]:
    """Tiles of at most `limit` elements that cover `shape`, which has no zero."""
    extents = [1] * len(shape)
    if order != other_order:
        _grow(extents, shape, other_order, min(limit, _CROSSWISE_RUN), 1)
    _grow(extents, shape, order, limit, math.prod(extents))
    cuts = [
        [slice(start, start + extent) for start in range(0, size, extent)]
        for size, extent in zip(shape, extents, strict=True)
    ]
    return itertools.product(*cuts)


def _grow(extents: list[int], shape: Sequence[int], order: Order, limit: int, size: int) -> None:
    for axis in reversed(order):
        size //= extents[axis]
        extents[axis] = min(shape[axis], limit // size)
        size *= extents[axis]


def rearranged(tile: Array, order: Order, buffers: Buffers) -> Array:
    """A contiguous copy of a tile that lies in memory in `order`.

    It is first packed in its own order, with padded rows: transposing straight from strides that are a power of two
    evicts each cache line before its second use, and takes six times as long.
    """
    source = tile.transpose(order)
    row = source.shape[-1]
    padding = CACHE_LINE // tile.itemsize if row * tile.itemsize >= 2 * CACHE_LINE else 0
    packed = buffers.array("packed", (*source.shape[:-1], row + padding), tile.dtype)[..., :row]
    packed[...] = source
    result = buffers.array("rearranged", tile.shape, tile.dtype)
    result.transpose(order)[...] = packed
    return result
