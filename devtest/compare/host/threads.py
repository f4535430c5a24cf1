"""The screen's arithmetic on torch's threads, for a tile that is large enough to share out."""

import enum
import math

import numpy as np
import torch

from devtest.compare.dense.buffers import Buffers
from devtest.compare.dense.reading import FLOAT16, as_tensor, suits_torch
from devtest.compare.dense.tiles import RUN, SHORT_ROW, memory_order, padded_like
from devtest.compare.dense.verdicts import Array
from devtest.compare.host.screen import Measurement, Screen

_LEAST_SIZE = 2**17
# Elements that lie a multiple of this many bytes apart evict each other from the cache.
_ALIASING = 2**9
# float32 holds the sum of two integers below this.
_EXACT_INTEGERS = 2**23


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
    return suits_torch(actual) and suits_torch(expected)


class Outcome(enum.Enum):
    PASSED = enum.auto()
    # The tile holds NaNs, infinities or long integers, with which numpy is quicker or alone exact.
    DECLINED = enum.auto()


def measure(actual: Array, expected: Array, screen: Screen, buffers: Buffers) -> Measurement | Outcome:
    """As `screen.look` and, if the tile does not pass, `screen.measure`."""
    arrays = buffers.for_screen(actual.shape, screen.work)[:2]
    past, magnitude = map(torch.from_numpy, arrays)
    left, right = _operand(actual, past, buffers, "actual"), _operand(expected, magnitude, buffers, "expected")
    greatest = torch.sub(left, right, out=past).abs_().amax().item()  # amax keeps a NaN
    may_be_rounded = screen.subtracts_integers and actual.itemsize > 2
    if not greatest < (_EXACT_INTEGERS if may_be_rounded else math.inf):
        return Outcome.DECLINED
    if greatest <= screen.safe_distance and not may_be_rounded:
        return Outcome.PASSED
    torch.abs(right, out=magnitude)
    if may_be_rounded and magnitude.amax().item() >= _EXACT_INTEGERS:
        return Outcome.DECLINED
    rtol, atol = screen.rtol.item(), screen.atol.item()
    if greatest <= screen.safe_distance or (rtol and past.sub_(magnitude, alpha=rtol).amax().item() < atol):
        return Outcome.PASSED
    if atol:
        past.sub_(atol)
    return _Threaded(arrays[0].reshape(-1), arrays[1].reshape(-1), greatest, screen.rule, buffers)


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

    def _ratios(self) -> Array:
        ratios = torch.from_numpy(self._magnitude)
        torch.div(torch.from_numpy(self.past), ratios, out=ratios)
        return self._magnitude

    def _zero_nans(self, values: Array) -> None:
        torch.from_numpy(values).nan_to_num_(0, math.inf)

    def peaks_of(self, values: Array) -> Array:
        peaks, whole = np.empty(-(-len(values) // RUN), values.dtype), len(values) // RUN
        runs = torch.from_numpy(values[: whole * RUN].reshape(whole, RUN))
        torch.amax(runs, 1, out=torch.from_numpy(peaks[:whole]))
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
