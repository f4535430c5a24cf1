"""Pairs what the operator returns with what the reference describes."""

from typing import Any

import torch

from devtest.checker.call import Call, Tensors, as_tensor, leaves
from devtest.settings import UsageError


class Unpaired(UsageError):
    """The operator returns more or fewer values than the reference describes."""


def results_to_judge(returned: Any, arguments: Tensors, call: Call, count: int | None) -> list[torch.Tensor]:
    """`count` is how many the reference describes, if there is one.

    An argument that is handed back, or a status code beside the outputs, needs no expectation.
    """
    pairs = [(item, tensor) for item in leaves(returned) if (tensor := as_tensor(item)) is not None]
    ours = {tensor.untyped_storage().data_ptr() for tensor in arguments.values()}
    everything = [tensor for _, tensor in pairs]
    arrays = [tensor for item, tensor in pairs if tensor.ndim or isinstance(item, torch.Tensor)]
    new = [tensor for tensor in arrays if tensor.untyped_storage().data_ptr() not in ours]
    if count is None:
        return new if call.written else everything
    for chosen in (new, arrays, everything):
        if len(chosen) == count:
            return chosen
    written = f"what {', '.join(call.written)} must hold, then " * bool(call.written)
    raise Unpaired(
        f"the operator returned {len(new)} new tensor(s), but the reference describes {count}. "
        f"It must return {written}one value for each that the operator returns."
    )
