"""Quick ways to a pass for the commonest comparisons on the CPU. None of them ever decides a failure."""

import math

import torch

from devtest.compare import scratch, threads
from devtest.compare.equality import HAS_EQUAL, same_float8, same_integers
from devtest.compare.reading import MAX_DIMENSIONS, Dense, is_in_memory, stored, to_array, widened
from devtest.compare.rule import Rule, excess
from devtest.compare.screen import ABSOLUTE, screen_for
from devtest.compare.tiles import working_order
from devtest.compare.verdicts import Array
from devtest.tensors.groups import float8_types, get_all_fp_dtypes, is_integral

# Up to this many elements Python's own arithmetic costs less than a call of numpy.
_HANDFUL = 2**4
# Up to here torch.equal, whose loop is slow, costs less than a look by numpy.
_TINY = 2**11
# Up to here fresh memory costs less than borrowed buffers.
_SMALL = 2**13

_FLOATS = frozenset(get_all_fp_dtypes())
_FLOAT8 = frozenset(float8_types())


def passes_at_a_glance(actual: Dense, expected: Dense, rule: Rule) -> bool:
    """False means only that a scan must decide."""
    if not (is_in_memory(actual) and is_in_memory(expected)) or actual.ndim >= MAX_DIMENSIONS:
        return False
    if isinstance(actual, torch.Tensor) and isinstance(expected, torch.Tensor) and actual.dtype is expected.dtype:
        size, dtype = actual.numel(), actual.dtype
        if size <= _TINY and dtype in HAS_EQUAL:
            if torch.equal(actual, expected):
                return True
            if size <= _HANDFUL and dtype in _FLOATS:
                return _close_numbers(actual.flatten().tolist(), expected.flatten().tolist(), *rule.floats)
        elif is_integral(dtype):
            return same_integers(actual, expected)
        elif dtype in _FLOAT8 and same_float8(actual, expected, rule):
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
    buffers = scratch.borrow()
    actual, expected = widened(actual, buffers, "actual"), widened(expected, buffers, "expected")
    passed = screen_for(rule, actual.dtype, expected.dtype).look(actual, expected, ABSOLUTE, buffers)[0] is None
    buffers.give_back()
    return passed
