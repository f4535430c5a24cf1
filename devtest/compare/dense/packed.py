"""Reads one region of any values, even those that are quantized, packed into bits or made on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from devtest.compare.dense.reading import FLOAT32, Dense, stored, to_array
from devtest.compare.dense.tiles import Tile
from devtest.compare.dense.verdicts import Array

QUANTIZED_STORAGE = {torch.qint8: torch.int8, torch.qint32: torch.int32} | dict.fromkeys(
    (torch.quint8, torch.quint4x2, torch.quint2x4), torch.uint8
)


@dataclass(frozen=True)
class Packed:
    """Values that are made dense one region at a time. Each region is a run of flat indices."""

    shape: tuple[int, ...]
    unpack: Callable[[Tile], Dense]


def read(values: Dense | Packed, region: Tile) -> Array:
    if isinstance(values, Packed):
        return stored(values.unpack(region))
    if isinstance(values, torch.Tensor) and values.is_quantized:
        return to_array(_quantized_region(values, region).dequantize())
    return stored(values[region])


def _quantized_region(values: torch.Tensor, region: Tile) -> torch.Tensor:
    if values.qscheme() == torch.per_tensor_affine:
        return values[region]
    # torch cannot slice a tensor that is quantized per channel, so the slice is rebuilt from its integers.
    integers = torch.empty(0, dtype=QUANTIZED_STORAGE[values.dtype], device=values.device)
    integers.set_(values.untyped_storage(), values.storage_offset(), values.shape, values.stride())
    axis = values.q_per_channel_axis()
    scales, zero_points = values.q_per_channel_scales()[region[axis]], values.q_per_channel_zero_points()[region[axis]]
    return torch._make_per_channel_quantized_tensor(integers[region].contiguous(), scales, zero_points, axis)


def unpacked(values: Dense | Packed) -> Dense | Packed:
    """Spreads out the dtypes that pack several values into a byte. A pair of float4 becomes a last axis of two."""
    if not isinstance(values, torch.Tensor):
        return values
    if values.dtype in (torch.quint4x2, torch.quint2x4):
        return Packed(tuple(values.shape), partial(_dequantized_bits, values)) if values.ndim else values.dequantize()
    if values.dtype != torch.float4_e2m1fn_x2:
        return values
    positive = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
    table = np.array([*positive, *(-value for value in positive)], np.float32)
    pairs = values.view(torch.uint8)

    def unpack(region: Tile) -> Array:
        packed = to_array(pairs[region[:-1]])
        return table[np.stack([packed & 0xF, packed >> 4], axis=-1)]

    return Packed((*values.shape, 2), unpack)


def _dequantized_bits(values: torch.Tensor, region: Tile) -> Array:
    """torch dequantizes these only whole: in a slice it takes offsets in elements for offsets in bytes."""
    width = 4 if values.dtype is torch.quint4x2 else 2
    places = np.ix_(*(range(size)[cut] for size, cut in zip(values.shape, region, strict=True)))
    offsets = (at * step for at, step in zip(places, values.stride(), strict=True))
    starts = sum(offsets, np.array(values.storage_offset())) * width
    memory = to_array(torch.empty(0, dtype=torch.uint8, device=values.device).set_(values.untyped_storage()))
    integers = memory[starts >> 3] >> (starts.astype(np.uint8) & 7) & (2**width - 1)
    if values.qscheme() == torch.per_tensor_affine:
        scale, zero = np.array(values.q_scale()), np.array(values.q_zero_point())
    else:
        channels = places[values.q_per_channel_axis()]
        scale, zero = (
            to_array(x)[channels] for x in (values.q_per_channel_scales(), values.q_per_channel_zero_points())
        )
    result: Array = np.subtract(integers, zero, dtype=FLOAT32) * scale.astype(FLOAT32)
    return result
