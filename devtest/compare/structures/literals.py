"""Python's numbers and lists of them, as the engine takes them."""

import collections
import decimal
import itertools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch

from devtest.compare.dense.reading import dtype_of, has_torch_dtype, to_array, to_lists
from devtest.compare.dense.tiles import Tile
from devtest.compare.dense.verdicts import EXACT_INTEGERS, Array
from devtest.compare.rule import Number
from devtest.tensors.formats import FLOAT_FORMATS

MAX_DEPTH = 100
NUMBERS = (int, float, complex, Fraction, decimal.Decimal, np.number, np.bool_)
_DTYPES = {bool: torch.bool, float: torch.float64, complex: torch.complex128}


def too_deep() -> ValueError:
    return ValueError(f"the input holds itself, or is nested more than {MAX_DEPTH} deep")


def is_sequence(value: object, kinds: Any = Sequence) -> bool:
    return isinstance(value, kinds) and not isinstance(value, str | collections.UserString)


def is_number(value: object) -> bool:
    return isinstance(value, NUMBERS) and not isinstance(value, np.timedelta64)


def to_number(value: Any) -> Number:
    """A number, or a tensor or array of one element, as a plain Python number of the same value."""
    if type(value) in (bool, int, float, complex, Fraction):
        return value  # type: ignore[no-any-return]
    if isinstance(value, torch.Tensor | np.ndarray):
        return to_number(to_lists(value, flat=True)[0])
    if isinstance(value, decimal.Decimal) or (isinstance(value, np.floating) and value.itemsize > 8):
        is_finite = value.is_finite() if isinstance(value, decimal.Decimal) else np.isfinite(value)
        return Fraction(*value.as_integer_ratio()) if is_finite else float(value)
    if isinstance(value, np.clongdouble):
        if any(np.isfinite(part) and part != float(part) for part in (value.real, value.imag)):
            raise TypeError(f"{value!r} has more digits than a complex128: compare its real and imag apart")
    elif isinstance(value, np.generic):
        return value.item()  # type: ignore[no-any-return]
    if isinstance(value, int):
        return int(value)
    return float(value) if isinstance(value, float) else complex(value)


def dtype_of_number(value: Number) -> torch.dtype:
    return _DTYPES.get(type(value), torch.int64)


def own_dtype(number: object) -> torch.dtype | None:
    """That of a numpy scalar. A float64 is a Python float, which may hold the result of any precision."""
    if isinstance(number, np.generic) and not isinstance(number, float | complex) and has_torch_dtype(number):
        return dtype_of(number)
    return None


def flatten(nested: Sequence[Any], shape: Sequence[int], region: Tile) -> list[Number] | None:
    """The numbers in a region of nested sequences, or None if they are not all numbers or do not fit `shape`."""
    level: list[Any] = []
    if not _gather(nested, tuple(shape), region, level):
        return None
    if set(map(type, level)) <= {bool, int, float, complex}:
        return level
    if all(is_number(item) or _is_one_number(item) for item in level):
        return [to_number(item) for item in level]
    return None


def _gather(nested: Any, shape: tuple[int, ...], region: Tile, items: list[Any]) -> bool:
    """Appends those of the region to `items`. False if `nested` does not fit `shape`."""
    if not shape:
        items.append(nested)
        return True
    if type(nested) not in (list, tuple) and _holds_values(nested):
        can_slice = isinstance(nested, np.ndarray) or (nested.layout == torch.strided and not nested.is_quantized)
        if can_slice and nested.shape == shape and not isinstance(nested, np.matrix):
            items += to_lists(nested[region], flat=True)
            return True
        nested = to_lists(nested)
    cut, is_plain = region[0], type(nested) in (list, tuple)
    if not (is_plain or is_sequence(nested)) or len(nested) != shape[0]:
        return False
    rows = nested[cut] if is_plain else itertools.islice(nested, cut.start, cut.stop)
    if len(shape) == 1:
        items += rows
        return True
    # An empty list says nothing of the dimensions below it.
    return shape[0] > 0 and all(_gather(row, shape[1:], region[1:], items) for row in rows)


def apparent_shape(nested: Any) -> list[int]:
    """The shape that its first elements suggest."""
    shape, level = [], [nested]
    for _ in range(MAX_DEPTH + 1):
        level = [*{id(item): item for row in level if is_sequence(row) for item in row if is_sequence(item)}.values()]
    if level:
        raise too_deep()
    while is_sequence(nested):
        shape.append(len(nested))
        nested = nested[0] if len(nested) else None
    return [*shape, *getattr(nested, "shape", ())]


def _is_one_number(item: object) -> bool:
    if isinstance(item, np.ndarray):
        return item.size == 1 and item.dtype.kind in "biufc"
    return isinstance(item, torch.Tensor) and _holds_values(item) and item.numel() == 1


def _holds_values(item: object) -> bool:
    """Whether it is a tensor or array that `to_lists` reads truly."""
    if isinstance(item, np.ndarray):
        return item.dtype.kind not in "mM"
    return isinstance(item, torch.Tensor) and not (item.is_meta or item.is_nested)


def to_exact_array(numbers: list[Number]) -> Array | None:
    """None if no numpy dtype holds all these values."""
    kinds = set(map(type, numbers))
    if Fraction in kinds:
        return None
    if kinds <= {bool}:
        return np.array(numbers, bool)
    whole = [number for number in numbers if isinstance(number, int)] if int in kinds else [0]
    least, greatest = min(whole), max(whole)
    if kinds <= {bool, int}:
        fitting = [
            kind for kind in (np.int64, np.uint64) if np.iinfo(kind).min <= least and greatest <= np.iinfo(kind).max
        ]
        return np.array(numbers, fitting[0]) if fitting else None
    if max(-least, greatest) > EXACT_INTEGERS:
        return None
    return np.array(numbers, np.complex128 if complex in kinds else np.float64)


def rounded_to(dtype: torch.dtype, written: Array, numbers: list[Number]) -> Array:
    """Floats as a tensor of `dtype` would store them. Integers stay, as does what is too large for `dtype`.

    `written` is `to_exact_array(numbers)`.
    """
    if dtype not in FLOAT_FORMATS or written.dtype.kind not in "fc":
        return written
    parts = written.view(np.float64)
    stored = to_array(torch.from_numpy(parts).to(dtype.to_real()))
    form = FLOAT_FORMATS[dtype]
    in_range = (np.abs(parts) <= form.highest + form.spacing(form.highest) / 2) & np.isfinite(stored)
    rounded = np.where(in_range, stored, parts).view(written.dtype)
    if int in set(map(type, numbers)):
        return np.where([type(number) is int for number in numbers], written, rounded)
    return rounded
