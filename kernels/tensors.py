"""Checks of an operator's tensors that only Python can make."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.autograd import forward_ad


def refuse_derivatives(tensors: Mapping[str, Tensor]) -> None:
    """For an operator that writes in place. torch would let the derivatives through it be wrong."""
    for name, tensor in tensors.items():
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{name} requires grad, but an op that writes in place has no gradient: detach it")
        if forward_ad.unpack_dual(tensor).tangent is not None:
            raise NotImplementedError(f"{name} has a tangent, but an op that writes in place has no forward-mode AD")


def device_of(tensors: Mapping[str, Tensor]) -> torch.device:
    (first, model), *others = tensors.items()
    device = model.device
    for name, tensor in others:
        if tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device}, but {first} is on {device}")
    return device
