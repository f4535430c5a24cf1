"""Quick ways to a pass for the commonest comparisons on the CPU. None of them ever decides a failure."""

import functools
import math
from collections.abc import Iterator

import numpy as np
import torch

from devtest.compare.dense.buffers import borrow
from devtest.compare.dense.reading import MAX_DIMENSIONS, Dense, is_in_memory, stored, to_array, widened
from devtest.compare.dense.tiles import Tile, as_words, memory_order, tiles, working_order
from devtest.compare.dense.verdicts import Array
from devtest.compare.host import threads
from devtest.compare.host.screen import ABSOLUTE, all_set, screen_for
from devtest.compare.rule import Rule, excess
from devtest.tensors.groups import float8_types, get_all_dtypes, get_all_fp_dtypes, is_integral

# Up to this many elements Python's own arithmetic costs less than a call of numpy.
_HANDFUL = 2**4
# Up to here torch.equal, whose loop is slow, costs less than a look by numpy.
_TINY = 2**11
# Up to here fresh memory costs less than borrowed buffers.
_SMALL = 2**13
# Past this many bytes the data is not in the cache, and torch's threads fetch it faster than numpy's one.
_UNCACHED_BYTES = 2**23
_BYTES_AT_ONCE = 2**21

_HAS_EQUAL = frozenset(get_all_dtypes())
_FLOATS = frozenset(get_all_fp_dtypes())
_FLOAT8 = frozenset(float8_types())


def passes_quickly(actual: Dense, expected: Dense, rule: Rule) -> bool:
    """False means only that a scan must decide."""
    if not (is_in_memory(actual) and is_in_memory(expected)) or actual.ndim >= MAX_DIMENSIONS:
        return False
    if isinstance(actual, torch.Tensor) and isinstance(expected, torch.Tensor) and actual.dtype is expected.dtype:
        size, dtype = actual.numel(), actual.dtype
        if size <= _TINY and dtype in _HAS_EQUAL:
            if torch.equal(actual, expected):
                return True
            if size <= _HANDFUL and dtype in _FLOATS:
                return _close_numbers(actual.flatten().tolist(), expected.flatten().tolist(), *rule.floats)
        elif is_integral(dtype):
            return same_integers(actual, expected)
        elif dtype in _FLOAT8 and _same_float8(actual, expected, rule):
            return True
        elif dtype is torch.float4_e2m1fn_x2:
            return False
    else:
        size = math.prod(actual.shape)
    if size > _SMALL:
        is_half = actual.dtype is torch.float16
        read = to_array if is_half else stored
        return not threads.are_quicker(size, is_half) and _cleared_as_one_tile(read(actual), read(expected), rule)
    if not size:
        return False
    left, right = to_array(actual), to_array(expected)
    if not left.ndim:
        return rule.accepts(left.item(), right.item())
    return screen_for(rule, left.dtype, right.dtype).look(left, right)[0] is None


def _close_numbers(actual: list[float], expected: list[float], rtol: float, atol: float) -> bool:
    for one, other in zip(actual, expected, strict=True):
        if one != other and not -math.inf < excess(abs(one - other), abs(other), rtol, atol) <= 0:
            return False
    return True


def _cleared_as_one_tile(actual: Array, expected: Array, rule: Rule) -> bool:
    if not (actual.flags.c_contiguous and expected.flags.c_contiguous):
        order = working_order(actual, expected)
        actual, expected = actual.transpose(order), expected.transpose(order)
    buffers = borrow()
    actual, expected = widened(actual, buffers, "actual"), widened(expected, buffers, "expected")
    passed = screen_for(rule, actual.dtype, expected.dtype).look(actual, expected, ABSOLUTE, buffers)[0] is None
    buffers.give_back()
    return passed


def same_integers(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether two CPU tensors of one shape and one integer dtype are equal. Either answer is certain."""
    if actual.nbytes > _UNCACHED_BYTES and (words := as_words(actual, expected)):
        return torch.equal(*words)
    return same_arrays(to_array(actual), to_array(expected))


def same_arrays(left: Array, right: Array) -> bool:
    """It stops at the first part that differs."""
    if left.nbytes <= _BYTES_AT_ONCE:
        return not left.size or all_set(np.ravel(left == right, "K"))
    return all(all_set((left[tile] == right[tile]).ravel("K")) for tile in _parts(left, right))


def _parts(one: Array, other: Array) -> Iterator[Tile]:
    orders = (memory_order(values.shape, values.strides) for values in (one, other))
    return tiles(one.shape, _BYTES_AT_ONCE // one.itemsize, *orders)


def _same_float8(actual: torch.Tensor, expected: torch.Tensor, rule: Rule) -> bool:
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
