"""What every custom op needs: a definition, and the care that torch's own operators take of their tensors."""

import ctypes
import mmap
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

# torch.library.custom_op does the same in fewer lines, but takes a second to start and longer for each call.
_LIBRARY = torch.library.Library("kernels", "FRAGMENT")

_HUGE_PAGES_FROM = 4 << 20
_MADVISE = ctypes.CDLL(None).madvise


def _no_result(*arguments: object) -> None:
    # One meta tensor sends a call here, where a real output would silently stay unwritten.
    if len(devices := {each.device for each in arguments if isinstance(each, Tensor)}) > 1:
        raise ValueError(f"the tensors are on different devices: {', '.join(sorted(map(str, devices)))}")


def operator(schema: str, fake: Callable[..., Any] = _no_result) -> Callable[[Function], Function]:
    """Defines `torch.ops.kernels.NAME` with this implementation, and gives the op in its place.

    `fake` makes the results with no data, for torch.compile and the meta device.
    """

    def register(implementation: Function) -> Any:
        name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        for key in ("CPU", "CUDA"):
            _LIBRARY.impl(name, implementation, key)
        torch.library.register_fake(f"kernels::{name}", fake, lib=_LIBRARY)
        return getattr(torch.ops.kernels, name).default

    return register


def device_of(**tensors: Tensor) -> torch.device:
    (first, model), *others = tensors.items()
    device = model.device
    for name, tensor in others:
        if tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device}, but {first} is on {device}")
    return device


def writable(name: str, out: Tensor, **inputs: Tensor) -> Tensor:
    """A dense tensor for a kernel to update, which `write_back` then makes `out`."""
    if torch.is_grad_enabled():
        for each, tensor in {name: out, **inputs}.items():
            if tensor.requires_grad:
                raise ValueError(f"{each} requires grad, but an op that writes in place has no gradient: detach it")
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


def fresh(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """An uninitialized tensor that a kernel will fill."""
    tensor = torch.empty(shape, dtype=dtype, device=device)
    if tensor.nbytes >= _HUGE_PAGES_FROM and tensor.is_cpu:
        # Faulting in new memory 4 KiB at a time takes several times as long as the kernel. numpy asks for the same.
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        length = (tensor.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
        _MADVISE(ctypes.c_void_p(tensor.data_ptr() + skipped), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    return tensor


def scratch(size: int, device: torch.device) -> Tensor | None:
    return fresh((size,), torch.uint8, device) if size else None
