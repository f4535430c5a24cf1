"""Reads what a sparse tensor of any layout stores, a bounded part at a time."""

import functools
import math
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
import torch

from devtest.compare.dense.reading import to_array
from devtest.compare.dense.tiles import Tile, extents_of, ravel, tiles, unravel
from devtest.compare.dense.verdicts import Array
from devtest.compare.mismatches import Index

# How many keys, or values, are worked on at once.
PART = 2**16
# Up to this many keys are kept in memory between passes.
_KEPT_KEYS = 2**19
# Keys in a file are read so many at a time, each with its position.
_PAGE, _PAIR_BYTES = 2**8, 16

_BY_ROWS = (torch.sparse_csr, torch.sparse_bsr)
_BLOCKED = (torch.sparse_bsr, torch.sparse_bsc)


class _SortedKeys:
    """The keys of one part with their positions, sorted, in a file. A range of them costs only its own length."""

    def __init__(self, keys: Array, file: IO[bytes]) -> None:
        positions = np.argsort(keys, kind="stable")
        self._file, self._offset, self._length = file, file.seek(0, os.SEEK_END), len(keys)
        self._page_starts = keys[positions[::_PAGE]]
        file.write(np.stack([positions, keys[positions]], 1).astype(np.int64, copy=False).data)

    def around(self, start: int, stop: int) -> tuple[Array, Array]:
        """The positions and keys of the pages that may hold keys in `[start, stop)`."""
        first, last = (np.searchsorted(self._page_starts, [start, stop]) * _PAGE).tolist()
        first, last = max(first - _PAGE, 0), min(last, self._length)
        self._file.seek(self._offset + first * _PAIR_BYTES)
        pairs = np.frombuffer(self._file.read((last - first) * _PAIR_BYTES), np.int64)
        return pairs[::2], pairs[1::2]


@dataclass(frozen=True)
class Part:
    """A tile of the stored values, with the least and greatest of its keys, and perhaps all of them."""

    tile: Tile
    least: int
    greatest: int
    keys: Array | _SortedKeys | None


class Entries:
    """The tensor as rows. A row's key is its flat index in the first `key_dims` dimensions; the rest are dense."""

    def __init__(self, tensor: torch.Tensor, key_dims: int) -> None:
        self._tensor, self._values = tensor.detach(), stored_values(tensor)
        self._key_shape, self._row = tuple(tensor.shape[:key_dims]), tuple(tensor.shape[key_dims:])
        self._stored_shape = tuple(self._values.shape[: self._values.ndim - len(self._row)])

    @functools.cached_property
    def parts(self) -> list[Part]:
        parts: list[Part] = []
        are_few = math.prod(self._stored_shape) <= _KEPT_KEYS
        for tile in _parts(self._stored_shape):
            keys = self._keys(tile)
            least, kept = int(keys.min()), keys if are_few else None
            # Parts whose keys interleave would each be read whole for every range, in quadratic time.
            interleaves = not are_few and parts and least < parts[-1].greatest
            parts.append(Part(tile, least, int(keys.max()), _SortedKeys(keys, self._file) if interleaves else kept))
        return parts

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def between(self, part: Part, start: int, stop: int) -> tuple[Array, Array]:
        """The flat positions in this part whose keys lie in `[start, stop)`, and those keys."""
        if part.greatest < start or stop <= part.least:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        if isinstance(part.keys, _SortedKeys):
            positions, keys = part.keys.around(start, stop)
        else:
            positions, keys = None, self._keys(part.tile) if part.keys is None else part.keys
        inside = np.flatnonzero((keys >= start) & (keys < stop))
        return inside if positions is None else positions[inside], keys[inside]

    def rows(self, wanted: Array | range) -> torch.Tensor:
        """On the CPU, for sorted keys that leave out no stored one between them. Repeated entries add up."""
        dtype, step = self._values.dtype, max(1, PART // math.prod(self._row))
        total = torch.zeros(len(wanted), *self._row, dtype=_sum_dtype(dtype), device="cpu")
        for part in self.parts:
            positions, keys = self.between(part, int(wanted[0]), int(wanted[-1]) + 1)
            places = keys - wanted.start if isinstance(wanted, range) else _places(wanted, keys)
            for first in range(0, len(keys), step):
                stored = self._values[part.tile]
                index = np.unravel_index(positions[first : first + step], stored.shape[: len(part.tile)])
                values = stored[tuple(map(torch.from_numpy, index))].to("cpu", total.dtype)
                total.index_add_(0, torch.from_numpy(places[first : first + step]), values)
        return total.to(dtype)

    def place_of(self, stored: Index) -> Index:
        """Where an element of the stored values lies in the tensor. The rows must be single elements."""
        return unravel(self._keys(tuple(slice(at, at + 1) for at in stored)).item(), self._key_shape)

    def _keys(self, tile: Tile) -> Array:
        """Flat, in the order of the stored values."""
        tensor, extents = self._tensor, extents_of(tile, self._stored_shape)
        entry_dims = _entry_dims(tensor)
        offsets = np.ix_(*(np.arange(cut.start, cut.start + size) for cut, size in zip(tile, extents, strict=True)))
        batch, inner = offsets[: entry_dims - 1], offsets[entry_dims:]
        place = [axis[(..., *[None] * len(inner))] for axis in _coordinates(tensor, tile[:entry_dims])]
        if not tensor.is_sparse and tensor.layout not in _BY_ROWS:
            place.reverse()
        if tensor.layout in _BLOCKED:
            place = [place[axis] * self._stored_shape[entry_dims + axis] + inner[axis] for axis in (0, 1)]
            inner = inner[2:]
        return np.broadcast_to(ravel([*batch, *place, *inner], self._key_shape), extents).reshape(-1)


def _places(wanted: Array, keys: Array) -> Array:
    """A search for keys in their order stays in the cache, and repays the sorting."""
    order, places = np.argsort(keys), np.empty_like(keys)
    places[order] = np.searchsorted(wanted, keys[order])
    return places


def _sum_dtype(dtype: torch.dtype) -> torch.dtype:
    """Its own, where torch can add in it."""
    if dtype.is_floating_point and dtype.itemsize == 1:
        return torch.float32
    return torch.int64 if dtype in (torch.uint16, torch.uint32, torch.uint64) else dtype


def stored_values(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach()._values() if tensor.is_sparse else tensor.detach().values()


def store_the_same_places(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether the stored values pair up as they lie."""
    shape = stored_values(actual).shape
    if actual.layout != expected.layout or actual.device != expected.device or shape != stored_values(expected).shape:
        return False
    return all(map(torch.equal, _indices(actual), _indices(expected)))


def is_in_order(tensor: torch.Tensor) -> bool:
    """Whether the entries are sorted, and each has a place of its own."""
    shape = stored_values(tensor).shape
    for *batch, run in _parts(shape[: _entry_dims(tensor)]):
        # Each entry must come after the one before it, in dictionary order.
        overlapping = slice(max(run.start - 1, 0), run.stop)
        rises = np.zeros(len(range(shape[len(batch)])[overlapping]) - 1, bool)
        for axis in reversed(_coordinates(tensor, (*batch, overlapping))):
            rises = (axis[..., 1:] > axis[..., :-1]) | ((axis[..., 1:] == axis[..., :-1]) & rises)
        if not rises.all():
            return False
    return True


def is_finite(tensor: torch.Tensor) -> bool:
    """Whether every stored value is."""
    values = stored_values(tensor)
    return all(np.isfinite(to_array(values[tile])).all() for tile in _parts(values.shape))


def _parts(shape: Sequence[int]) -> Iterator[Tile]:
    straight = tuple(range(len(shape)))
    return iter(()) if 0 in shape else tiles(shape, PART, straight, straight)


def _indices(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if tensor.is_sparse:
        return (tensor._indices(),)
    if tensor.layout in _BY_ROWS:
        return tensor.crow_indices(), tensor.col_indices()
    return tensor.ccol_indices(), tensor.row_indices()


def _entry_dims(tensor: torch.Tensor) -> int:
    """How many dimensions of the stored values count entries or blocks: those of a batch, and one more."""
    return 1 if tensor.is_sparse else _indices(tensor)[1].ndim


def _coordinates(tensor: torch.Tensor, tile: Tile) -> list[Array]:
    """Those of a tile of entries or blocks in their own matrices, the compressed dimension first."""
    if tensor.is_sparse:
        return list(to_array(tensor._indices()[:, tile[0]]))
    starts, plain = _indices(tensor)
    plain = plain[tile]
    entries = torch.arange(tile[-1].start, tile[-1].start + plain.shape[-1], dtype=starts.dtype, device=starts.device)
    lines = torch.searchsorted(starts[tile[:-1]].contiguous(), entries.expand(plain.shape).contiguous(), right=True)
    return [to_array(lines) - 1, to_array(plain.long())]
