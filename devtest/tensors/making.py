"""Random tensors whose every value lies in the range that was asked for."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from devtest.tensors.formats import FLOAT_FORMATS, SIGNED_OF_SIZE, integer_range, integers_between
from devtest.tensors.groups import is_integral

rand_like = torch.rand_like
"""`torch.rand_like`."""
randn_like = torch.randn_like
"""`torch.randn_like`."""

_INT64 = integer_range(torch.int64)
_RANKS: dict[torch.memory_format | None, int] = {torch.channels_last: 4, torch.channels_last_3d: 5}


def make_tensor(
    *shape: int | Sequence[int],
    dtype: torch.dtype,
    device: str | torch.device | int,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: torch.memory_format | None = None,
    generator: torch.Generator | None = None,
) -> torch.Tensor:
    """A tensor of values drawn uniformly from `[low, high)`. They lie there after rounding to `dtype` too.

    Args:
        shape: The sizes, one by one or as one sequence.
        dtype: A bool, integer, floating or complex dtype.
        device: Where the tensor lies.
        low: By default -9. It is cut to what `dtype` holds, as is `high`.
        high: By default 10 for integers, and 9 for floats and for each part of a complex number.
        requires_grad: Makes it a leaf that requires a gradient.
        noncontiguous: Leaves a gap after each element, if there are two or more.
        exclude_zero: Replaces each zero with 1 (integers) or the smallest normal number, or else with the nearest
            number that is in the range.
        memory_format: Its layout, such as `torch.channels_last`.
        generator: The source of random numbers. It may be on any device, so a CPU generator gives every device the
            same values.
    """
    sizes = _sizes(shape)
    if not isinstance(dtype, torch.dtype) or not (is_integral(dtype) or dtype in FLOAT_FORMATS):
        raise TypeError(f"make_tensor makes bool, integer, floating and complex tensors, but dtype is {dtype!r}")
    if noncontiguous and memory_format is not None:
        raise ValueError("noncontiguous and memory_format are mutually exclusive: leave one out")
    if generator is not None and not isinstance(generator, torch.Generator):
        raise TypeError(
            f"generator must be a torch.Generator, such as torch.Generator().manual_seed(0), but is {generator!r}"
        )
    if (rank := _RANKS.get(memory_format, len(sizes))) != len(sizes):
        raise ValueError(f"{memory_format} needs {rank} dimensions, but the shape is {tuple(sizes)}")
    if requires_grad and is_integral(dtype):
        raise ValueError(f"requires_grad=True needs a floating or complex dtype, but dtype is {dtype}")
    low = _bound("low", low, -9)
    high = _bound("high", high, 10 if is_integral(dtype) else 9)
    if low > high or (low == high and is_integral(dtype)):
        raise ValueError(f"low must be less than high, but the range is [{low}, {high})")

    with_gaps = noncontiguous and math.prod(sizes) > 1
    if with_gaps:
        sizes[-1] *= 2
    drawn = torch.empty(sizes, dtype=dtype, device=device if generator is None else generator.device)
    (_fill_integers if is_integral(dtype) else _fill_floats)(drawn, low, high, exclude_zero, generator)
    if generator is not None:
        drawn = drawn.to(device)
    if with_gaps:
        drawn = drawn[..., 1::2]
    elif memory_format is not None:
        drawn = drawn.clone(memory_format=memory_format)
    return drawn.requires_grad_() if requires_grad else drawn


def _sizes(shape: Sequence[Any]) -> list[int]:
    if len(shape) == 1 and (isinstance(shape[0], Sequence) or getattr(shape[0], "ndim", 0) == 1):
        shape = shape[0]
    try:
        sizes = [operator.index(size) for size in shape]
    except TypeError:
        raise TypeError(f"a shape is made of integers, but got {shape!r}; pass dtype and device by name") from None
    if sizes and min(sizes) < 0:
        raise ValueError(f"a size cannot be negative, but the shape is {tuple(sizes)}")
    return sizes


def _bound(name: str, value: Any, default: int) -> float:
    if value is None:
        return default
    number: float = value.item() if hasattr(value, "item") and math.prod(value.shape) == 1 else value
    if not hasattr(number, "as_integer_ratio"):
        raise TypeError(f"{name} must be a real number, but is {value!r}")
    if number != number:
        raise ValueError(f"{name} cannot be NaN")
    return number


def _no_value(dtype: torch.dtype, low: float, high: float, what: str = "value") -> ValueError:
    return ValueError(f"{dtype} has no {what} in [{low}, {high}): widen the range")


def _fill_integers(
    out: torch.Tensor, low: float, high: float, exclude_zero: bool, generator: torch.Generator | None
) -> None:
    start, stop = integers_between(out.dtype, low, high)
    if start >= stop:
        raise _no_value(out.dtype, low, high)
    if exclude_zero and (start, stop) == (0, 1):
        raise _no_value(out.dtype, low, high, "value but zero")
    signed = SIGNED_OF_SIZE[out.itemsize]  # torch has few operators for the wide unsigned dtypes
    if stop - start <= 2**24 and stop in _INT64:
        out.random_(start, stop, generator=generator)
    else:
        out.view(signed).copy_(_wide_integers(out, start, stop, generator))
    if exclude_zero and start <= 0 < stop:
        bits = out.view(signed)
        bits.masked_fill_(bits == 0, 1 if stop > 1 else -1)


def _wide_integers(like: torch.Tensor, start: int, stop: int, generator: torch.Generator | None) -> torch.Tensor:
    """The int64 bits of uniform integers. torch's own draw is biased over a wide range, and stops short of 2**63."""
    span = stop - start
    spare_bits = 64 - (span - 1).bit_length()

    def draw(count: int) -> torch.Tensor:
        bits = like.new_empty(count, dtype=torch.int64).random_(_INT64.start, None, generator=generator)
        return bits >> spare_bits if span > 1 else bits.zero_()

    # Draws are centred on zero, so that signed comparison serves for a span of up to 2**64.
    least = _INT64.start >> spare_bits if span > 1 else 0
    values = draw(like.numel())
    if not like.is_meta:
        redo = (values > least + span - 1).nonzero().squeeze(1)
        while len(redo):
            values[redo] = fresh = draw(len(redo))
            redo = redo[fresh > least + span - 1]
    shift = (start - least - _INT64.start) % 2**64 + _INT64.start
    return values.add_(shift).view(like.shape)


def _fill_floats(
    out: torch.Tensor, low: float, high: float, exclude_zero: bool, generator: torch.Generator | None
) -> None:
    form = FLOAT_FORMATS[out.dtype]
    start, stop, least, greatest = _float_bounds(out.dtype, low, high)
    if least > greatest:
        raise _no_value(out.dtype, low, high)
    if exclude_zero and least == greatest == 0:
        raise _no_value(out.dtype, low, high, "value but zero")

    parts = torch.view_as_real(out) if out.is_complex() else out
    # Drawing in a narrow dtype rounds the bounds, which would lose the greatest value in the range.
    needs_float32 = parts.itemsize == 1 or (parts.itemsize == 2 and form.round_up(stop) != stop)
    drawn = torch.empty_like(parts, dtype=torch.float32) if needs_float32 else parts
    if stop - start < FLOAT_FORMATS[drawn.dtype].highest:
        drawn.uniform_(start, stop, generator=generator)
    else:  # uniform_ refuses a span that the dtype cannot hold
        drawn.uniform_(start / 2, stop / 2, generator=generator).mul_(2)
    drawn.clamp_(least, greatest)
    if drawn is not parts:
        drawn = parts.copy_(drawn).float()
    if exclude_zero and least <= 0 <= greatest:
        zeros = (drawn == 0).all(-1, keepdim=True) if out.is_complex() else drawn == 0
        stand_in = min(form.smallest_normal, greatest) if greatest > 0 else max(-form.smallest_normal, least)
        parts.copy_(drawn.masked_fill_(zeros, stand_in))


@functools.lru_cache(maxsize=256)
def _float_bounds(dtype: torch.dtype, low: float, high: float) -> tuple[float, float, float, float]:
    """Those to draw between, and those to clamp to. Working them out costs as much as drawing a small tensor."""
    form = FLOAT_FORMATS[dtype]
    return form.clamp(low), form.clamp(high), *form.held_between(low, high)
