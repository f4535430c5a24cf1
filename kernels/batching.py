"""How `vmap` runs an operator on a batch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

Axes = Sequence[Any]
"""For each argument, which of its axes is the batch. It is an int only for a tensor that has one."""

BatchRule = Callable[..., tuple[Tensor | None, int | None]]
"""Takes the operator, and then the arguments of `torch.library.register_vmap`'s rules."""


def slice_by_slice(op: OpOverload, info: Any, axes: Axes, *arguments: Any) -> tuple[Tensor | None, int | None]:
    """Serves any operator."""
    for parameter, axis in zip(op._schema.arguments, axes, strict=True):
        if parameter.is_write and axis is None:
            raise ValueError(f"{parameter.name} is written, so vmap must map over it too")

    def run(take: Callable[[Tensor, int], Tensor]) -> Any:
        pairs = zip(arguments, axes, strict=True)
        return op(*(take(each, axis) if isinstance(axis, int) else each for each, axis in pairs))

    results = [run(lambda each, axis: each.select(axis, index)) for index in range(info.batch_size)]  # noqa: B023
    if not op._schema.returns:
        return None, None
    # With no slices, one of zeros gives the result's shape.
    return torch.stack(results) if results else run(torch.sum)[None][:0], 0


def elementwise(op: OpOverload, info: Any, axes: Axes, *tensors: Tensor) -> tuple[Tensor, int]:
    """For an operator that takes only tensors of one shape."""
    pairs = zip(tensors, axes, strict=True)
    return op(*(x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0) for x, axis in pairs)), 0
