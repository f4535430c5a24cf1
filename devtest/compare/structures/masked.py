"""Compares masked tensors and arrays: first the masks, then the values that they leave."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from devtest.compare.dense.packed import Packed
from devtest.compare.dense.reading import Dense, dtype_of, to_array
from devtest.compare.dense.tiles import Tile, whole_of
from devtest.compare.engine import COPIED_REGION, find_mismatches
from devtest.compare.options import Options
from devtest.compare.rule import Rule
from devtest.compare.structures.tensors import attribute_mismatch, densified, explain


def is_masked(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return type(value) is not np.ndarray and getattr(value, "mask", np.False_) is not np.False_
    return isinstance(value, torch.masked.MaskedTensor)


def without_mask(tensor: Any) -> torch.Tensor | None:
    """The data of a MaskedTensor, or None if it hides any."""
    return _data(tensor) if densified(tensor.get_mask()).all() else None


def compare_masked(actual: Dense, expected: Dense, options: Options) -> str | None:
    """What is wrong, or None. One side may be plain, and then hides nothing."""
    left, right = _data(actual), _data(expected)
    if problem := attribute_mismatch(left, right, options):
        return problem
    shape, dtypes = tuple(left.shape), (dtype_of(left), dtype_of(right))
    if found := find_mismatches(_hidden(actual), _hidden(expected), Rule()):
        at = found.worst[0]
        return (
            f"The masks do not match in {found.count} of {found.total} elements: "
            f"index {at.index} is masked out only in {'actual' if at.actual else 'expected'}."
        )
    rule = options.rule(*dtypes)
    return explain(find_mismatches(_filled(actual), _filled(expected), rule), rule, dtypes, shape, options)


def _data(values: Any) -> Any:
    if not is_masked(values):
        return values
    return np.asarray(values) if isinstance(values, np.ndarray) else values._masked_data.detach()


def _hidden(values: Any) -> Dense | Packed:
    """numpy's mask is set where a value is hidden, and torch's where it is kept."""
    if isinstance(values, torch.masked.MaskedTensor):
        kept = densified(values.get_mask())
        return _by_regions(kept.shape, lambda region: ~kept[region])
    return np.broadcast_to(values.mask if is_masked(values) else False, values.shape)


def _filled(values: Dense) -> Dense | Packed:
    """With zeros for what is hidden."""
    data, hidden = densified(_data(values)), _hidden(values)

    def fill(region: Tile) -> Dense:
        mask = hidden.unpack(region) if isinstance(hidden, Packed) else _part(hidden, region)
        part = to_array(_part(data, region))
        return np.where(to_array(mask), part.dtype.type(0), part)

    return _by_regions(data.shape, fill)


def _part(values: Any, region: Tile) -> Any:
    return values[region] if region else values  # numpy would make a scalar of an array with no dimensions


def _by_regions(shape: Sequence[int], read: Callable[[Tile], Dense]) -> Dense | Packed:
    return Packed(tuple(shape), read) if math.prod(shape) > COPIED_REGION else read(whole_of(shape))
