"""What every custom op needs: a definition, and the care that torch's own operators take of their tensors."""

import ctypes
import inspect
import mmap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

Function = TypeVar("Function", bound=Callable[..., Any])

# torch.library.custom_op does the same in fewer lines, but takes a second to start and longer for each call.
_LIBRARY = torch.library.Library("kernels", "FRAGMENT")

_HUGE_PAGES_FROM = 4 << 20
_MADVISE = ctypes.CDLL(None).madvise


def operator(schema: str, fake: Callable[..., Tensor] | None = None) -> Callable[[Function], Function]:
    """Defines `torch.ops.kernels.NAME` with this implementation, and gives a call of the op in its place.

    `fake` makes the result with no data, for torch.compile and the meta device. An op that writes in place has none.
    """

    def register(implementation: Function) -> Any:
        names = list(inspect.signature(implementation).parameters)

        def tensors_in(arguments: Sequence[object]) -> dict[str, Tensor]:
            return {name: each for name, each in zip(names, arguments, strict=False) if isinstance(each, Tensor)}

        def checked_fake(*arguments: object) -> Tensor | None:
            # One meta tensor sends a call here, where a real output would silently stay unwritten.
            device_of(**tensors_in(arguments))
            if fake:
                return fake(*arguments)
            # Only here does torch.compile show which tensors require grad.
            _refuse_gradients(tensors_in(arguments))
            return None

        def call(*arguments: object) -> Any:
            if forward_ad._current_level >= 0:
                refuse_tangents(tensors_in(arguments))
            return op(*arguments)

        name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        for key in ("CPU", "CUDA"):
            _LIBRARY.impl(name, implementation, key)
        torch.library.register_fake(f"kernels::{name}", checked_fake, lib=_LIBRARY)
        op = getattr(torch.ops.kernels, name).default
        return call

    return register


def refuse_tangents(tensors: Mapping[str, Tensor]) -> None:
    """torch drops the tangents that reach a custom op, which would make every derivative through it zero."""
    for name, tensor in tensors.items():
        if forward_ad.unpack_dual(tensor).tangent is not None:
            raise NotImplementedError(f"{name} has a tangent, but kernels has no forward-mode AD: use reverse mode")


def _refuse_gradients(tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{name} requires grad, but an op that writes in place has no gradient: detach it")


def device_of(**tensors: Tensor) -> torch.device:
    (first, model), *others = tensors.items()
    device = model.device
    for name, tensor in others:
        if tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device}, but {first} is on {device}")
    return device


def writable(name: str, out: Tensor, **inputs: Tensor) -> Tensor:
    """A dense tensor for a kernel to update, which `write_back` then makes `out`."""
    _refuse_gradients({name: out, **inputs})
    if out.is_contiguous():
        return out
    if any(size > 1 and not stride for size, stride in zip(out.shape, out.stride(), strict=True)):
        raise ValueError(f"{name} is expanded, so its elements share memory: pass a clone")
    return out.contiguous()


def write_back(out: Tensor, dense: Tensor) -> None:
    if dense is not out:
        out.copy_(dense)
    # So that autograd notices if it had saved the old values.
    torch.autograd.graph.increment_version(out)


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
