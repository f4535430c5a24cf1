"""Compares sparse tensors by the values they stand for, in bounded memory and without making them dense."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from devtest.compare.dense.packed import Packed
from devtest.compare.dense.reading import SPARSE_LAYOUTS
from devtest.compare.dense.tiles import Tile, extents_of, ravel, unravel
from devtest.compare.dense.verdicts import Array
from devtest.compare.engine import COPIED_REGION, find_mismatches
from devtest.compare.mismatches import Index, Mismatches
from devtest.compare.rule import Rule
from devtest.compare.structures.sparse_entries import (
    Entries,
    is_finite,
    is_in_order,
    store_the_same_places,
    stored_values,
)


def find_sparse_mismatches(actual: torch.Tensor, expected: torch.Tensor, rule: Rule) -> Mismatches | None:
    if not (total := actual.numel()):
        return None
    if store_the_same_places(actual, expected):
        values = stored_values(actual), stored_values(expected)
        if is_in_order(actual):
            found = find_mismatches(*values, rule)
            return found and found.relocated(Entries(actual, actual.ndim).place_of, total)
        # A copy needs no sorting: equal entries have equal sums, and only infinities can add up to a NaN.
        if actual.dtype == expected.dtype and not find_mismatches(*values, Rule()) and is_finite(actual):
            return None
    shape = tuple(actual.shape)
    key_dims = _key_dims(shape, min(actual.dense_dim(), expected.dense_dim()))
    left, right, found = Entries(actual, key_dims), Entries(expected, key_dims), None
    for keys in _windows((left, right), COPIED_REGION // math.prod(shape[key_dims:])):
        if more := find_mismatches(left.rows(keys), right.rows(keys), rule):
            more = more.relocated(functools.partial(_place_in_window, keys, shape[:key_dims]), total)
            found = more if found is None else found.joined(more, rule)
    return found


def _key_dims(shape: tuple[int, ...], dense_dims: int) -> int:
    """Rows are as long as the dense dimensions allow, but fit a region."""
    return next(
        dims for dims in range(len(shape) - dense_dims, len(shape) + 1) if math.prod(shape[dims:]) <= COPIED_REGION
    )


def _place_in_window(keys: Array, key_shape: Index, index: Index) -> Index:
    return unravel(keys.item(index[0]), key_shape) + index[1:]


def _windows(sides: Sequence[Entries], limit: int) -> Iterator[Array]:
    """The keys that any side stores, sorted and each once, `limit` at a time."""
    start = 0
    while len(keys := _window(sides, start, limit)):
        yield keys
        if len(keys) < limit:
            return
        start = keys.item(-1) + 1


def _window(sides: Sequence[Entries], start: int, limit: int) -> Array:
    """The least `limit` keys from `start` on. The range that it asks for narrows as it finds them."""
    stop, held = np.iinfo(np.int64).max, [np.empty(0, np.int64)]
    for entries in sides:
        for part in entries.parts:
            held.append(entries.between(part, start, stop)[1])
            if sum(map(len, held)) > limit + COPIED_REGION // 4:
                held = [_least_distinct(held, limit)]
                stop = held[0].item(-1) + 1 if len(held[0]) == limit else stop
    return _least_distinct(held, limit)


def _least_distinct(arrays: list[Array], limit: int) -> Array:
    """It empties `arrays`, to free their memory."""
    keys = np.concatenate(arrays)
    arrays.clear()
    keys.sort()
    is_new = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], is_new[1:])
    return keys[is_new][:limit]


def to_dense(tensor: torch.Tensor) -> torch.Tensor:
    """As `Tensor.to_dense`, for the dtypes that it lacks too."""
    if tensor.layout not in SPARSE_LAYOUTS:
        return tensor.detach().to_dense()
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    key_dims = tensor.ndim - tensor.dense_dim()
    return Entries(tensor, key_dims).rows(range(math.prod(tensor.shape[:key_dims]))).view(tensor.shape)


def by_regions(tensor: torch.Tensor) -> Packed:
    """As `to_dense`, for a tensor that is not empty, without the memory for all its zeros at once."""
    shape = tuple(tensor.shape)
    key_dims = _key_dims(shape, tensor.dense_dim())
    entries = Entries(tensor, key_dims)

    def unpack(region: Tile) -> torch.Tensor:
        extents, start = extents_of(region, shape), ravel([cut.start for cut in region[:key_dims]], shape[:key_dims])
        return entries.rows(range(start, start + math.prod(extents[:key_dims]))).view(extents)

    return Packed(shape, unpack)
