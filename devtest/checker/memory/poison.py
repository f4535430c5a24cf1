"""What fills the memory that the operator has no business reading."""

import enum
import functools
import math

import torch

from devtest.checker.elements import bits_of
from devtest.checker.specs import Input, Output, TensorSpec, Workspace
from devtest.tensors import is_integral
from devtest.tensors.formats import FLOAT_FORMATS, integer_range


class Fill(enum.Enum):
    """No one fill shows everything. `fmax` drops NaN, and a stray `+=` leaves NaN and huge values as they were."""

    NAN = "NaN"
    HIGH = "a huge value"
    LOW = "a huge negative value"
    MODEST = "a modest value"
    ZERO = "zero"
    ONES = "all bits set"
    """Integers may hold packed floats. The byte 255 is NaN as a scale of the MX formats, and in float8_e4m3fn."""


POISONS = (Fill.NAN, Fill.HIGH, Fill.LOW, Fill.MODEST)

# Bytes that read as the fill in every float format at once.
_WORKSPACE_BYTES = {Fill.NAN: -1, Fill.HIGH: 0x7B, Fill.LOW: -5, Fill.MODEST: 0x3F, Fill.ZERO: 0, Fill.ONES: -1}


def poison_bits(spec: TensorSpec, fill: Fill, salt: int) -> int:
    """`salt` gives each argument its own bits, so that a copy from one guard band to another shows."""
    if isinstance(spec, Workspace) or fill is Fill.ZERO:
        return _WORKSPACE_BYTES[fill]
    if fill is Fill.ONES:
        return 1 if spec.dtype == torch.bool else -1
    if not is_integral(spec.dtype):
        return _float_bits(spec.dtype.to_real(), fill, salt % 16)
    held = integer_range(spec.dtype)
    if spec.dtype == torch.bool:
        return (POISONS.index(fill) + salt) % 2
    if span := _index_span(spec):
        # These may be indices. One just out of range leads into a guard band, where a wild one would crash.
        value = min(max(span[0] - 1 if fill in (Fill.NAN, Fill.LOW) else span[1], held.start), held.stop - 1)
    else:
        values = {Fill.NAN: held.stop // 17 * 12, Fill.HIGH: held.stop - 16, Fill.LOW: held.start, Fill.MODEST: 1}
        value = values[fill] + salt % 16
    half = 1 << (8 * spec.dtype.itemsize - 1)
    return (value + half) % (2 * half) - half


@functools.cache
def allocation_bits(dtype: torch.dtype, fill: Fill, salt: int) -> int:
    """For a tensor that the operator allocates. Its bytes may be MX scales."""
    if fill is Fill.NAN and dtype in (torch.uint8, torch.int8):
        fill = Fill.ONES
    return poison_bits(Output((), dtype), fill, salt)


def _index_span(spec: TensorSpec) -> tuple[int, int] | None:
    if not isinstance(spec, Input):
        return None
    if spec.data is not None and spec.data.numel():
        return spec.data_span
    if spec.high is not None and math.isfinite(spec.high):
        return math.ceil(max(spec.range[0], -abs(spec.high))), math.ceil(spec.high)
    return None


@functools.cache
def _float_bits(dtype: torch.dtype, fill: Fill, salt: int) -> int:
    if fill is Fill.NAN and dtype.itemsize > 1:
        return -1 - salt
    huge = FLOAT_FORMATS[dtype].highest * (1 - salt / 32)
    value = {Fill.NAN: math.nan, Fill.HIGH: huge, Fill.LOW: -huge, Fill.MODEST: 1.5 + salt / 4}[fill]
    return int(bits_of(torch.tensor(value, dtype=torch.float64, device="cpu").to(dtype)))
