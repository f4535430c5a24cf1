"""Compares sparse tensors by the values they stand for, without making them dense."""

import functools
import math

import numpy as np
import torch

from devtest.compare.engine import COPIED_REGION, find_mismatches
from devtest.compare.mismatches import Index, Mismatches
from devtest.compare.reading import SPARSE_LAYOUTS, Packed
from devtest.compare.rule import Rule
from devtest.compare.tiles import Tile, extents_of, unravel
from devtest.tensors.formats import SIGNED_OF_SIZE

_BY_ROWS = (torch.sparse_csr, torch.sparse_bsr)
_BLOCKED = (torch.sparse_bsr, torch.sparse_bsc)


def find_sparse_mismatches(actual: torch.Tensor, expected: torch.Tensor, rule: Rule) -> Mismatches | None:
    if not actual.numel():
        return None
    if _store_the_same_places(actual, expected):
        found = find_mismatches(_values(actual), _values(expected), rule)
        return found and found.relocated(functools.partial(_place_of, actual), actual.numel())
    shape = tuple(actual.shape)
    sparse_dims = len(shape) - min(actual.dense_dim(), expected.dense_dim())
    left_keys, left = _entries(actual, sparse_dims)
    right_keys, right = _entries(expected, sparse_dims)
    keys, right_keys = left_keys, right_keys.to(left_keys.device)
    if not torch.equal(left_keys, right_keys):
        keys = torch.cat([left_keys, right_keys]).unique()
        left = _spread(left, torch.searchsorted(keys, left_keys), len(keys))
        right = _spread(right, torch.searchsorted(keys, right_keys), len(keys))

    def locate(index: Index) -> Index:
        return unravel(int(keys[index[0]]), shape[:sparse_dims]) + index[1:]

    found = find_mismatches(left, right, rule)
    return found and found.relocated(locate, math.prod(shape))


def _indices(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if tensor.is_sparse:
        return (tensor._indices(),)
    if tensor.layout in _BY_ROWS:
        return tensor.crow_indices(), tensor.col_indices()
    return tensor.ccol_indices(), tensor.row_indices()


def _values(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach()._values() if tensor.is_sparse else tensor.detach().values()


def _store_the_same_places(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether the stored values pair up as they lie, each for a place of its own. It takes bounded memory."""
    left, right = _indices(actual), _indices(expected)
    is_batched = not actual.is_sparse and left[0].ndim > 1
    if is_batched or actual.layout != expected.layout or actual.device != expected.device:
        return False
    if _values(actual).shape != _values(expected).shape or not all(map(torch.equal, left, right)):
        return False
    count = left[-1].shape[-1]
    for start in range(0, count - 1, COPIED_REGION):
        # Each entry must come after the one before it, in dictionary order.
        rises = torch.zeros((), dtype=torch.bool, device=actual.device)
        for axis in reversed(_coordinates(actual, start, min(start + COPIED_REGION + 1, count))):
            rises = (axis[1:] > axis[:-1]) | ((axis[1:] == axis[:-1]) & rises)
        if not rises.all():
            return False
    return True


def _coordinates(tensor: torch.Tensor, start: int, stop: int) -> list[torch.Tensor]:
    """Those of a run of stored entries or blocks, the compressed dimension first."""
    if tensor.is_sparse:
        return list(tensor._indices()[:, start:stop])
    starts, plain = _indices(tensor)
    entries = torch.arange(start, stop, dtype=starts.dtype, device=starts.device)
    return [torch.searchsorted(starts.contiguous(), entries, right=True) - 1, plain[start:stop]]


def _place_of(tensor: torch.Tensor, stored: Index) -> Index:
    """Where an element of the stored values lies in the tensor."""
    place, rest = [int(axis) for axis in _coordinates(tensor, stored[0], stored[0] + 1)], stored[1:]
    if not tensor.is_sparse and tensor.layout not in _BY_ROWS:
        place.reverse()
    if tensor.layout in _BLOCKED:
        block = _values(tensor).shape[1:3]
        place, rest = [place[axis] * block[axis] + rest[axis] for axis in (0, 1)], rest[2:]
    return (*place, *rest)


def to_dense(tensor: torch.Tensor) -> torch.Tensor:
    """As `Tensor.to_dense`, for the dtypes that it lacks too."""
    if tensor.layout not in SPARSE_LAYOUTS:
        return tensor.detach().to_dense()
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    sparse_dims = tensor.ndim - tensor.dense_dim()
    keys, values = _entries(tensor, sparse_dims)
    return _spread(values, keys, math.prod(tensor.shape[:sparse_dims])).view(tensor.shape)


def by_regions(tensor: torch.Tensor) -> Packed:
    """As `to_dense`, for a tensor that is not empty, without the memory for all its zeros at once."""
    shape = tuple(tensor.shape)
    keys, values = _entries(tensor, len(shape))

    def unpack(region: Tile) -> torch.Tensor:
        extents = extents_of(region, shape)
        start, size = int(np.ravel_multi_index([cut.start for cut in region], shape)), math.prod(extents)
        held = slice(*torch.searchsorted(keys, keys.new_tensor([start, start + size])).tolist())
        return _spread(values[held], keys[held] - start, size).view(extents)

    return Packed(shape, unpack)


def _entries(tensor: torch.Tensor, sparse_dims: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The sorted flat indices into the first `sparse_dims` dimensions, each once, and the values there."""
    tensor = tensor.detach()
    keys, values = _stored_coo(tensor) if tensor.is_sparse else _stored_compressed(tensor)
    inner = math.prod(tensor.shape[tensor.ndim - tensor.dense_dim() : sparse_dims])
    keys = (keys[:, None] * inner + torch.arange(inner, device=keys.device)).flatten()
    values = values.reshape(len(keys), *tensor.shape[sparse_dims:])
    if bool((keys[1:] > keys[:-1]).all()):
        return keys, values
    unique, places = keys.unique(return_inverse=True)
    if len(unique) == len(keys):
        return unique, _spread(values, places, len(unique))
    # Repeated entries add up, in the dtype's own arithmetic where it has any.
    work = torch.float32 if values.is_floating_point() and values.itemsize == 1 else values.dtype
    work = torch.int64 if work in (torch.uint16, torch.uint32, torch.uint64) else work
    summed = torch.sparse_coo_tensor(
        places[None], values.to(work), (len(unique), *values.shape[1:]), device=values.device, check_invariants=False
    )
    return unique, summed.coalesce().values().to(values.dtype)


def _stored_coo(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    indices = tensor._indices()
    keys = indices.new_zeros(indices.shape[1])
    for size, coordinates in zip(tensor.shape, indices, strict=False):
        keys = keys * size + coordinates
    return keys, tensor._values()


def _stored_compressed(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    by_rows, (starts, plain) = tensor.layout in _BY_ROWS, _indices(tensor)
    values, batch_dims = tensor.values(), starts.ndim - 1
    height, width = tensor.shape[batch_dims : batch_dims + 2]
    block_height, block_width = values.shape[batch_dims + 1 : batch_dims + 3] if tensor.layout in _BLOCKED else (1, 1)

    def count(size: int) -> torch.Tensor:
        return torch.arange(size, device=values.device)

    lines = torch.repeat_interleave(starts.diff().flatten().long())
    batches, compressed = lines // (starts.shape[-1] - 1), lines % (starts.shape[-1] - 1)
    rows, columns = (compressed, plain.flatten().long()) if by_rows else (plain.flatten().long(), compressed)
    corners = (batches * height + rows * block_height) * width + columns * block_width
    within_block = (count(block_height)[:, None] * width + count(block_width)).flatten()
    return (corners[:, None] + within_block).flatten(), values


def _spread(values: torch.Tensor, places: torch.Tensor, length: int) -> torch.Tensor:
    """`values` at `places` among zeros."""
    result = values.new_zeros(length, *values.shape[1:])
    bits = SIGNED_OF_SIZE.get(values.itemsize, values.dtype)  # torch cannot index every dtype
    result.view(bits)[places.to(values.device)] = values.resolve_conj().resolve_neg().view(bits)
    return result
