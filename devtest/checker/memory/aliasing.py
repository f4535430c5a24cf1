"""Which tensors share memory."""

import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from devtest.checker.specs import can_be_guarded


def _addresses(value: Any) -> np.ndarray | None:
    """An array over the same addresses, never to be read: they may be a GPU's."""
    if isinstance(value, np.ndarray):
        return value
    if not can_be_guarded(value) or not value.numel():
        return None
    strides = tuple(step * value.itemsize for step in value.stride())
    layout = {"shape": tuple(value.shape), "strides": strides, "typestr": f"|V{value.itemsize}"}
    return np.asarray(types.SimpleNamespace(__array_interface__={**layout, "data": (value.data_ptr(), True)}))


def shared_memory(results: Mapping[str, Any], inputs: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each result, with each input or earlier result that has an element at the same address."""
    earlier = {name: array for name, value in inputs.items() if (array := _addresses(value)) is not None}
    pairs = []
    for name, value in results.items():
        if (array := _addresses(value)) is not None:
            pairs += [(name, other) for other, theirs in earlier.items() if np.shares_memory(array, theirs)]
            earlier[name] = array
    return pairs
