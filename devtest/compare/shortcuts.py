"""Quick ways to a pass for the commonest comparisons on the CPU. None of them ever decides a failure."""

import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from devtest.compare import scratch
from devtest.compare.reading import FLOAT32, Dense, is_in_memory, stored, to_array, widened
from devtest.compare.rule import Rule
from devtest.compare.screen import ABSOLUTE, all_set, screen_for
from devtest.compare.tiles import memory_order
from devtest.compare.verdicts import Array
from devtest.tensors.groups import get_all_dtypes, is_integral

# Up to this many elements torch.equal, whose loop is slow, costs less than a look by numpy.
_TINY = 2**11
# Up to here fresh memory costs less than borrowed buffers.
_SMALL = 2**13
# Up to here one look at the whole costs less than planning tiles.
_MEDIUM = 2**17
# From this many bytes, torch's threads beat numpy's one.
_THREADED_BYTES = 2**21
# Floats that need a larger buffer than this are left to the sweep.
_THREADED_BUFFER_BYTES = 2**24
_PROBE = 2**10
# Elements that lie a multiple of this many bytes apart evict each other from the cache.
_ALIASING = 2**9

# numpy widens float16 slowly, so torch wins sooner.
_THREADED_FLOATS = {torch.float32: _THREADED_BYTES, torch.bfloat16: _THREADED_BYTES, torch.float16: 2**18}
_HAS_EQUAL = frozenset(get_all_dtypes())


class _Threads:
    """Runs work on torch's threads, unless they have just stalled, as they do for milliseconds on a busy machine."""

    _resting_until = 0.0

    def passes(self, work: Callable[[], bool], size_in_bytes: int) -> bool:
        if torch.get_num_threads() == 1:
            return work()
        start = time.monotonic()
        if start < self._resting_until:
            return False
        passed = work()
        if (seconds := time.monotonic() - start) > 1e-3 + size_in_bytes / 4e9:
            self._resting_until = start + 100 * seconds
        return passed


_THREADS = _Threads()


def passes_at_a_glance(actual: Dense, expected: Dense, rule: Rule) -> bool:
    """False means only that a sweep must decide."""
    if not (is_in_memory(actual) and is_in_memory(expected)):
        return False
    if isinstance(actual, torch.Tensor) and isinstance(expected, torch.Tensor) and actual.dtype is expected.dtype:
        size, dtype = actual.numel(), actual.dtype
        if size <= _TINY:
            if dtype in _HAS_EQUAL and torch.equal(actual, expected):
                return True
        elif is_integral(dtype):
            if actual.nbytes < _THREADED_BYTES:
                return all_set((to_array(actual) == to_array(expected)).ravel("K"))
            return _THREADS.passes(partial(_same_integers, actual, expected), actual.nbytes)
        elif _THREADED_FLOATS.get(dtype, math.inf) <= (in_float32 := 4 * size) <= _THREADED_BUFFER_BYTES:
            return _THREADS.passes(partial(_close_floats, actual, expected, rule), in_float32)
        if dtype is torch.float4_e2m1fn_x2:
            return False
    else:
        size = math.prod(actual.shape)
    if not 0 < size <= _MEDIUM:
        return False
    if size > _SMALL:
        return _cleared_as_one_tile(stored(actual), stored(expected), rule)
    left, right = to_array(actual), to_array(expected)
    if not left.ndim:
        return rule.accepts(left.item(), right.item())
    return screen_for(rule, left.dtype, right.dtype).look(left, right)[0] is None


def _cleared_as_one_tile(actual: Array, expected: Array, rule: Rule) -> bool:
    if not actual.flags.c_contiguous:
        order = memory_order(actual.shape, actual.strides)
        actual, expected = actual.transpose(order), expected.transpose(order)
    if not (actual.flags.c_contiguous and expected.flags.c_contiguous):
        return False
    buffers = scratch.borrow()
    actual, expected = widened(actual, buffers, "actual"), widened(expected, buffers, "expected")
    passed = screen_for(rule, actual.dtype, expected.dtype).look(actual, expected, ABSOLUTE, buffers)[0] is None
    buffers.give_back()
    return passed


def _flattened(actual: torch.Tensor, expected: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor] | None:
    """One-dimensional views, if both have the same layout and no gaps."""
    if not actual.is_contiguous():
        order = memory_order(actual.shape, actual.stride())
        actual, expected = actual.permute(order), expected.permute(order)
    if not (actual.is_contiguous() and expected.is_contiguous()) or actual.is_neg() or expected.is_neg():
        return None
    return actual.detach().view(-1), expected.detach().view(-1)


def _same_integers(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    flat, per_word = _flattened(actual, expected), 8 // actual.itemsize
    if flat is None or any(values.storage_offset() % per_word for values in flat):
        return actual.dtype is torch.int64 and torch.equal(actual, expected)
    left, right = flat
    end = len(left) - len(left) % per_word
    if end < len(left) and not np.array_equal(to_array(left[end:]), to_array(right[end:])):
        return False
    return torch.equal(left[:end].view(torch.int64), right[:end].view(torch.int64))


def _close_floats(actual: torch.Tensor, expected: torch.Tensor, rule: Rule) -> bool:
    """The screen's tests of float32, in torch's operators."""
    screen = screen_for(rule, FLOAT32, FLOAT32)
    rtol, atol = screen.rtol.item(), screen.atol.item()
    # Only an atol hides that torch's threads may flush subnormals. torch.func forbids writing to a buffer from outside.
    if not atol or torch._C._are_functorch_transforms_active() or actual.is_neg() or expected.is_neg():
        return False
    order = memory_order(expected.shape, expected.stride())
    actual, expected = actual.detach().permute(order), expected.detach().permute(order)
    if actual.stride(-1) * actual.itemsize % _ALIASING == 0:
        return False
    buffers = scratch.borrow()
    try:
        if actual.dtype is not torch.float32:
            actual = _buffer(buffers, "threaded", actual).copy_(actual)
            expected = _buffer(buffers, "threaded magnitude", expected).copy_(expected)
        # A look at the end, where mistakes gather, tells whether to go on, and which test to start with.
        doubts, effort = screen.look(to_array(actual).flat[-_PROBE:], to_array(expected).flat[-_PROBE:])
        if doubts is not None:
            return False
        distance = torch.sub(actual, expected, out=_buffer(buffers, "threaded", actual)).abs_()
        # Far past atol, where the probe was all within it, lies a mistake rather than a large value.
        if effort <= ABSOLUTE and not atol < (greatest := distance.amax().item()) < 16 * atol:
            return bool(greatest <= atol)
        magnitude = torch.abs(expected, out=_buffer(buffers, "threaded magnitude", actual))
        return bool(distance.sub_(magnitude, alpha=rtol).amax().item() <= atol)  # amax keeps a NaN
    finally:
        buffers.give_back()


def _buffer(buffers: scratch.Buffers, name: str, like: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(buffers.array(name, like.shape, FLOAT32))
