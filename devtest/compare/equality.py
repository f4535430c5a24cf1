"""Whether two tensors of integers, or of bits, are the same, at the speed of memory."""

import functools
import math
from collections.abc import Iterator

import numpy as np
import torch

from devtest.compare import threads
from devtest.compare.reading import to_array
from devtest.compare.rule import Rule
from devtest.compare.screen import all_set
from devtest.compare.tiles import Tile, memory_order, tiles
from devtest.compare.verdicts import Array
from devtest.tensors.groups import get_all_dtypes

HAS_EQUAL = frozenset(get_all_dtypes())
# Past this many bytes the data is not in the cache, and torch's threads fetch it faster than numpy's one.
_UNCACHED_BYTES = 2**23
_BYTES_AT_ONCE = 2**21


def same_integers(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether two CPU tensors of one shape and one integer dtype are equal. Either answer is certain."""
    if actual.nbytes > _UNCACHED_BYTES and threads.WATCH.is_ready() and (words := _as_words(actual, expected)):
        return threads.WATCH.run(actual.nbytes, torch.equal, *words)
    return same_arrays(to_array(actual), to_array(expected))


def same_arrays(left: Array, right: Array) -> bool:
    """It stops at the first part that differs."""
    if left.nbytes <= _BYTES_AT_ONCE:
        return not left.size or all_set(np.ravel(left == right, "K"))
    return all(all_set((left[tile] == right[tile]).ravel("K")) for tile in _parts(left, right))


def _parts(one: Array, other: Array) -> Iterator[Tile]:
    orders = (memory_order(values.shape, values.strides) for values in (one, other))
    return tiles(one.shape, _BYTES_AT_ONCE // one.itemsize, *orders)


def _as_words(actual: torch.Tensor, expected: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor] | None:
    """Views as int64, where the layouts allow it: torch.equal takes one element at a time."""
    per_word, order = 8 // actual.itemsize, memory_order(actual.shape, actual.stride())
    actual, expected = actual.permute(order), expected.permute(order)
    if per_word == 1:
        return (actual, expected) if actual.dtype in HAS_EQUAL else None
    for values in (actual, expected):
        is_whole_words = values.storage_offset() % per_word == values.numel() % per_word == 0
        if not (is_whole_words and values.is_contiguous()) or values.is_neg():
            return None
    return actual.view(-1).view(torch.int64), expected.view(-1).view(torch.int64)


def same_float8(actual: torch.Tensor, expected: torch.Tensor, rule: Rule) -> bool:
    """By their bits, since torch widens float8 one element at a time."""
    if actual.is_neg() or expected.is_neg() or not same_integers(actual.view(torch.uint8), expected.view(torch.uint8)):
        return False
    if rule.equal_nan or not actual.numel():
        return True
    bits = to_array(actual.view(torch.uint8))
    parts = [bits] if bits.nbytes <= _BYTES_AT_ONCE else (bits[tile] for tile in _parts(bits, bits))
    return not any(np.count_nonzero(part == nan) for part in parts for nan in _nan_bits(actual.dtype))


@functools.cache
def _nan_bits(dtype: torch.dtype) -> list[int]:
    values = to_array(torch.arange(256, dtype=torch.uint8, device="cpu").view(dtype))
    return [bits for bits, value in enumerate(values) if math.isnan(value)]
