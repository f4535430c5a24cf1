"""What each dtype is called, and which numbers it can hold."""

import functools
import math
from dataclasses import dataclass

import torch


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@dataclass(frozen=True)
class FloatFormat:
    fraction_bits: int
    smallest_normal: float
    lowest: float
    highest: float

    def spacing(self, value: float) -> float:
        """One ulp: the gap between neighbouring numbers of this format at the magnitude of `value`."""
        exponent = math.frexp(max(abs(value), self.smallest_normal))[1]
        return math.ldexp(1.0, exponent - 1 - self.fraction_bits)

    def round_up(self, value: float) -> float:
        """The least number of this format that is at least `value`, as if the format had no highest."""
        step = self.spacing(value)
        if abs(value) < step:  # the quotient could underflow
            return step if value > 0 else 0.0
        return math.ceil(value / step) * step

    def round_down(self, value: float) -> float:
        return -self.round_up(-value) + 0.0

    def clamp(self, value: float) -> float:
        return float(min(max(value, self.lowest), self.highest))

    def held_between(self, low: float, high: float) -> tuple[float, float]:
        """The least and greatest numbers of this format in `[low, high)`. With none, the first is the greater."""
        start, stop = self.clamp(low), self.clamp(high)
        if low > self.highest or high < self.lowest:
            return math.inf, -math.inf
        if low == high:  # PyTorch's tests ask for a constant this way
            nearest = min(self.round_down(start), self.round_up(start), key=lambda held: abs(held - start))
            return nearest, nearest
        # A bound that is no float, such as a long integer, may have been rounded outward.
        least = self.round_up(start if start >= low else math.nextafter(start, math.inf))
        below = stop if stop < high else math.nextafter(stop, -math.inf)
        return least, self.round_down(below) if below >= self.lowest else -math.inf


def _format(dtype: torch.dtype, fraction_bits: int) -> FloatFormat:
    limits = torch.finfo(dtype)
    return FloatFormat(fraction_bits, limits.smallest_normal, limits.min, limits.max)


# The fraction bits are spelled out because finfo's eps is wrong for float8_e5m2fnuz.
_FRACTION_BITS = {
    torch.float64: 52,
    torch.float32: 23,
    torch.float16: 10,
    torch.bfloat16: 7,
    torch.float8_e4m3fn: 3,
    torch.float8_e4m3fnuz: 3,
    torch.float8_e5m2: 2,
    torch.float8_e5m2fnuz: 2,
    torch.float8_e8m0fnu: 0,
    torch.complex128: 52,
    torch.complex64: 23,
    torch.complex32: 10,
}
# For a complex dtype, the format of each part.
FLOAT_FORMATS = {dtype: _format(dtype, bits) for dtype, bits in _FRACTION_BITS.items()}

SIGNED_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@functools.cache
def integer_range(dtype: torch.dtype) -> range:
    if dtype == torch.bool:
        return range(2)
    limits = torch.iinfo(dtype)
    return range(limits.min, limits.max + 1)


def integers_between(dtype: torch.dtype, low: float, high: float) -> tuple[int, int]:
    """The start and stop of those that `dtype` holds in `[low, high)`."""
    held = integer_range(dtype)
    return math.ceil(min(max(low, held.start), held.stop)), math.ceil(min(max(high, held.start), held.stop))
