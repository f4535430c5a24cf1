"""Reads the stored values of any dense tensor or array into a numpy array that the CPU computes on quickly."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from devtest.compare.scratch import Buffers
from devtest.compare.tiles import Tile
from devtest.compare.verdicts import Array
from devtest.tensors.formats import FLOAT_FORMATS, dtype_name
from devtest.tensors.groups import numpy_to_torch_dtype_dict

Dense = torch.Tensor | Array


@dataclass(frozen=True)
class Packed:
    """Values that are made dense one region at a time. Each region is a run of flat indices."""

    shape: tuple[int, ...]
    unpack: Callable[[Tile], Dense]


# numpy has float16, but computes in it forty times slower.
_NATIVE = frozenset(numpy_to_torch_dtype_dict.values()) - {torch.float16}
_WIDENED = {
    dtype: torch.complex64 if dtype.is_complex else torch.float32 for dtype in FLOAT_FORMATS if dtype not in _NATIVE
}
QUANTIZED_STORAGE = {torch.qint8: torch.int8, torch.qint32: torch.int32} | dict.fromkeys(
    (torch.quint8, torch.quint4x2, torch.quint2x4), torch.uint8
)
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

# Stands for the bits of a bfloat16, which are widened only when their tile's turn comes.
BFLOAT16 = np.dtype("V2")
FLOAT32 = np.dtype(np.float32)
READABLE = _NATIVE | set(_WIDENED)
SPARSE_LAYOUTS = frozenset((torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc))


def is_in_memory(values: Dense) -> bool:
    """Whether these are ordinary values in the CPU's memory."""
    if isinstance(values, torch.Tensor):
        return values.is_cpu and not values.is_quantized and _has_memory(values)
    return True


def needs_copy(values: Dense) -> bool:
    """Whether `stored` has to copy."""
    if isinstance(values, torch.Tensor):
        in_place = values.dtype in _NATIVE or values.dtype is torch.bfloat16
        return not (in_place and is_in_memory(values)) or values.is_conj() or values.is_neg()
    return not values.dtype.isnative or values.dtype == np.float16


def to_array(values: Dense) -> Array:
    if not isinstance(values, torch.Tensor):
        if not needs_copy(values):
            return np.asarray(values)
        with np.errstate(all="ignore"):
            return np.asarray(values, np.float32 if values.dtype.char == "e" else values.dtype.newbyteorder("="))
    if not values.is_cpu:
        if values.device.type == "lazy":
            # Otherwise each copy would run the pending graph anew, its random draws too.
            importlib.import_module("torch._lazy").mark_step()
        values = values.detach().cpu()
    if values.dtype in _WIDENED:
        values = (values.detach() if values.requires_grad else values).to(dtype=_WIDENED[values.dtype])
    if values.is_conj() or values.is_neg() or not _has_memory(values):
        if isinstance(values, torch._subclasses.FakeTensor):
            raise TypeError("a FakeTensor has no values to compare: compare its shape, dtype and strides")
        if torch._is_functional_tensor(values):  # which cannot be copied into a plain one
            torch._sync(values)  # type: ignore[attr-defined, no-untyped-call]
            values = torch._from_functional_tensor(values)
        values = torch.zeros(values.shape, dtype=values.dtype, device="cpu").copy_(values.detach())
        if not _has_memory(values):
            return _through_python(values)
    return np.from_dlpack(_Exported(values))


class _Exported:
    """Lends numpy a tensor's memory. `Tensor.numpy()` would forbid resizing the tensor ever after."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return torch.to_dlpack(self._tensor)  # type: ignore[attr-defined]


def _has_memory(values: torch.Tensor) -> bool:
    """False for subclasses, which may only pretend, and for the wrappers of torch.func."""
    try:
        return type(values) in _PLAIN_TYPES and values.untyped_storage().data_ptr() != 0
    except RuntimeError:
        return False


def _through_python(values: torch.Tensor) -> Array:
    flat = values.reshape(-1)
    try:
        numbers = flat.tolist()
    except RuntimeError:
        numbers = [element.item() for element in flat]
    return np.array(numbers, dtype_name(values.dtype)).reshape(values.shape)


def to_lists(values: Dense, flat: bool = False) -> Any:
    if isinstance(values, torch.Tensor):
        values = to_array(values.dequantize() if values.is_quantized else values.to_dense())
    return (values.reshape(-1) if flat else values).tolist()


def stored(values: Dense) -> Array:
    """As `to_array`, but it may leave bfloat16 for `widened`."""
    if isinstance(values, torch.Tensor) and values.dtype is torch.bfloat16 and not needs_copy(values):
        return to_array(values.view(torch.int16)).view(BFLOAT16)
    return to_array(values)


def widened(tile: Array, buffers: Buffers, name: str) -> Array:
    if tile.dtype != BFLOAT16:
        return tile
    # A bfloat16 is the upper half of a float32. Stored as a 32-bit integer two bytes further on, it lands in that half
    # and clears the lower half of the next: one vectorized pass on a little-endian machine.
    memory = buffers.array(name, (tile.size + 1,), FLOAT32)
    memory[0] = 0
    np.ndarray(tile.shape, np.uint32, memory, 2)[...] = tile.view(np.uint16)
    return np.ndarray(tile.shape, FLOAT32, memory)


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
        return values.dequantize()
    if values.dtype != torch.float4_e2m1fn_x2:
        return values
    positive = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
    table = np.array([*positive, *(-value for value in positive)], np.float32)
    pairs = values.view(torch.uint8)

    def unpack(region: Tile) -> Array:
        packed = to_array(pairs[region[:-1]])
        return table[np.stack([packed & 0xF, packed >> 4], axis=-1)]

    return Packed((*values.shape, 2), unpack)


def strides_of(values: Dense) -> tuple[int, ...]:
    """In elements."""
    return values.stride() if isinstance(values, torch.Tensor) else tuple(s // values.itemsize for s in values.strides)


def dtype_of(values: Dense) -> torch.dtype:
    """Raises KeyError for a numpy dtype that torch lacks."""
    if isinstance(values, torch.Tensor):
        return values.dtype
    # By kind and size, because numpy has two types for int64.
    return _TORCH_DTYPES[values.dtype.kind, values.itemsize]


_TORCH_DTYPES = {
    (np.dtype(kind).kind, np.dtype(kind).itemsize): dtype for kind, dtype in numpy_to_torch_dtype_dict.items()
}


def has_torch_dtype(values: Array) -> bool:
    return (values.dtype.kind, values.itemsize) in _TORCH_DTYPES
