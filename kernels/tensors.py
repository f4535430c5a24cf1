"""The care that torch's own operators take of their tensors."""

import ctypes
import mmap
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.autograd import forward_ad

_HUGE_PAGES_FROM = 4 << 20
_MADVISE = ctypes.CDLL(None).madvise


def refuse_tangents(tensors: Mapping[str, Tensor]) -> None:
    """torch drops the tangents that reach a custom op, which would make every derivative through it zero."""
    for name, tensor in tensors.items():
        if forward_ad.unpack_dual(tensor).tangent is not None:
            raise NotImplementedError(f"{name} has a tangent, but kernels has no forward-mode AD: use reverse mode")


def refuse_gradients(tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{name} requires grad, but an op that writes in place has no gradient: detach it")


def device_of(tensors: Mapping[str, Tensor]) -> torch.device:
    (first, model), *others = tensors.items()
    device = model.device
    for name, tensor in others:
        if tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device}, but {first} is on {device}")
    return device


def writable(name: str, out: Tensor) -> Tensor:
    """A dense tensor for a kernel to update, which `write_back` then makes `out`."""
    if out.is_contiguous():
        return out
    if any(size > 1 and not stride for size, stride in zip(out.shape, out.stride(), strict=True)):
        raise ValueError(f"{name} is expanded, so its elements share memory: pass a clone")
    return out.contiguous()


def write_back(out: Tensor, dense: Tensor) -> None:
    if dense is not out:
        out.copy_(dense)
    # So that autograd notices if it had saved the old values.
    torch._C._increment_version((out,))


def fresh(tensor: Tensor) -> Tensor:
    """Readies an uninitialized tensor for the kernel that will fill it."""
    if tensor.nbytes >= _HUGE_PAGES_FROM and tensor.is_cpu:
        # Faulting in new memory 4 KiB at a time takes several times as long as the kernel. numpy asks for the same.
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        length = (tensor.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
        _MADVISE(ctypes.c_void_p(tensor.data_ptr() + skipped), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    return tensor


def scratch(size: int, device: torch.device) -> Tensor | None:
    return fresh(torch.empty(size, dtype=torch.uint8, device=device)) if size else None
