"""The screen's arithmetic on torch's threads, for a tile that is large enough to share out."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch

from devtest.compare.measurement import RUN, Measurement
from devtest.compare.reading import FLOAT16, as_tensor, suits_torch
from devtest.compare.scratch import Buffers
from devtest.compare.screen import Screen
from devtest.compare.tiles import SHORT_ROW, memory_order, padded_like
from devtest.compare.verdicts import Array

_T = TypeVar("_T")

_LEAST_SIZE = 2**17
# Elements that lie a multiple of this many bytes apart evict each other from the cache.
_ALIASING = 2**9
# float32 holds the sum of two integers below this.
_EXACT_INTEGERS = 2**23


class Watch:
    """Rests the threads once they stall, as they do for milliseconds on a busy machine."""

    def __init__(self) -> None:
        self._resting_until = 0.0
        self._has_stalled = False

    def is_ready(self) -> bool:
        return time.monotonic() >= self._resting_until or torch.get_num_threads() == 1

    def run(self, size_in_bytes: int, work: Callable[..., _T], *arguments: object) -> _T:
        start = time.monotonic()
        result = work(*arguments)
        is_slow = (seconds := time.monotonic() - start) > 1e-3 + size_in_bytes / 4e9
        # Once may be the first touch of a buffer.
        if is_slow and self._has_stalled:
            self._resting_until = start + 100 * seconds
        self._has_stalled = is_slow
        return result


WATCH = Watch()


def are_quicker(size: int, is_half: bool) -> bool:
    """Whether they beat numpy's one thread on this many elements. Only torch widens float16 quickly."""
    return size > _LEAST_SIZE // (2 if is_half else 1)


def can_screen(actual: Array, expected: Array, screen: Screen) -> bool:
    if not are_quicker(actual.size, actual.dtype == FLOAT16):
        return False
    if screen.has_wide_integers or not screen.can_measure(actual, expected):
        return False
    # The threads may flush subnormals, which only an atol hides, and only from a modest rtol.
    if not (screen.subtracts_integers or (screen.atol and screen.rtol <= 1)):
        return False
    return suits_torch(actual) and suits_torch(expected) and WATCH.is_ready()


def measure(actual: Array, expected: Array, screen: Screen, buffers: Buffers) -> Measurement | None:
    """As `screen.measure`, but None if the whole tile passes."""
    arrays = buffers.for_screen(actual.shape, screen.work)[:2]
    past, magnitude = map(torch.from_numpy, arrays)
    left, right = _operand(actual, past, buffers, "actual"), _operand(expected, magnitude, buffers, "expected")
    greatest = torch.sub(left, right, out=past).abs_().amax().item()  # amax keeps a NaN
    may_be_rounded = screen.subtracts_integers and actual.itemsize > 2
    if greatest <= screen.safe_distance and not may_be_rounded:
        return None
    torch.abs(right, out=magnitude)
    if may_be_rounded and max(greatest, magnitude.amax().item()) >= _EXACT_INTEGERS:
        return screen.measure(actual, expected, buffers)
    if greatest <= screen.safe_distance:
        return None
    if screen.rtol:
        past.sub_(magnitude, alpha=screen.rtol.item())
    flat = [array.reshape(-1) for array in arrays]
    if (peaks := _peaks(flat[0]) - screen.atol).max() < 0:
        return None
    if screen.atol:
        past.sub_(screen.atol.item())
    return (_Threaded if peaks.max() < math.inf else Measurement)(flat[0], flat[1], screen.rule, buffers, peaks)


class _Threaded(Measurement):
    """Of finite errors. Each thread keeps its share of them in its own cache, and numpy reads only masks and peaks."""

    def masks(self) -> tuple[Array, Array]:
        suspect, wrong = self._room_for_masks()
        grades = torch.from_numpy(self._buffers.array("spare", self.past.shape, self.past.dtype))
        # 0 below zero, 1 up to the edge and 2 past it: torch is slow to write a comparison as bools.
        start, scale = (0, 2) if self._rule.is_equality else (1, 1 / self._edge())
        torch.add(grades.new_full((), start), torch.from_numpy(self.past), alpha=scale, out=grades).clamp_(0, 2)
        stored = wrong.view(np.int8)
        torch.from_numpy(stored).copy_(grades)
        return np.greater(stored, 0, suspect), np.greater(stored, 1, wrong)

    def relative(self) -> tuple[Array, int]:
        ratios = torch.from_numpy(self._magnitude)
        torch.div(torch.from_numpy(self.past), ratios, out=ratios)
        if np.isnan(peaks := _peaks(self._magnitude)).any():  # zero over zero
            ratios.nan_to_num_(0, math.inf)
            peaks = _peaks(self._magnitude)
        start = RUN * int(peaks.argmax())
        return self._magnitude, start + int(self._magnitude[start : start + RUN].argmax())

    def peaks_of(self, values: Array) -> Array:
        return _peaks(values)


def _peaks(values: Array) -> Array:
    peaks, whole = np.empty(-(-len(values) // RUN), values.dtype), len(values) // RUN
    torch.amax(torch.from_numpy(values[: whole * RUN].reshape(whole, RUN)), 1, out=torch.from_numpy(peaks[:whole]))
    if whole < len(peaks):
        peaks[-1] = values[whole * RUN :].max()
    return peaks


def _operand(values: Array, room: torch.Tensor, buffers: Buffers, name: str) -> torch.Tensor:
    """The values in the dtype of `room`, which they fill if they have another."""
    tensor = as_tensor(values)
    if values.strides[-1] and values.strides[-1] % _ALIASING == 0:
        order = memory_order(values.shape, values.strides)
        if values.shape[order[-1]] >= SHORT_ROW:
            tensor = as_tensor(padded_like(values, order, buffers, f"{name}, rearranged")).copy_(tensor)
    return tensor if tensor.dtype is room.dtype else room.copy_(tensor)
