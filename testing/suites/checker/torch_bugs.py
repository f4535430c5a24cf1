"""Known faults of torch's CUDA kernels. The suite steers round each, and has a case that fails once torch fixes it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from devtest import Input


@dataclass(frozen=True)
class TorchBug:
    function: Callable
    arguments: dict
    seen_in: str
    fixed_in: str | None = None


def _attention(dtype, argument, layout, is_causal):
    """torch picks a fused kernel if the last stride is 1 (sdp_utils.cpp), but each needs rows aligned to 16 bytes."""
    arguments = {
        name: Input((1, 2, 33, 32), dtype, requires_grad=True, layouts=[layout] if name == argument else None)
        for name in "qkv"
    }
    return TorchBug(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=is_causal), arguments, "2.11")


def _cumsum(dtype):
    """The scans keep their partial sums in the tensor's own dtype (CumsumKernel.cu, ScanUtils.cuh)."""
    return TorchBug(lambda x: x.cumsum(0), {"x": Input((700, 5), dtype)}, "2.11")


CUDA_BUGS = {
    f"{kind}_with_{argument}_{layout}_{name}": _attention(getattr(torch, name), argument, layout, kind != "attention")
    for kind in ("attention", "causal_attention")
    for name, argument, layout in [
        ("float16", "q", "padded"),
        ("float16", "q", "misaligned"),
        ("bfloat16", "q", "padded"),
        ("bfloat16", "q", "misaligned"),
        ("float32", "v", "padded"),
    ]
} | {f"cumsum_{name}": _cumsum(getattr(torch, name)) for name in ("float16", "bfloat16")}


def _aligned(x):
    starts = [x.data_ptr(), *(stride * x.itemsize for stride in x.stride()[:-1])]
    is_fine = x.stride(-1) != 1 or all(start % 16 == 0 for start in starts)
    return x if is_fine else x.clone(memory_format=torch.contiguous_format)


def with_aligned_rows(attention):
    """Copies only the tensors whose rows a fused kernel would misread, the upstream gradient among them."""

    def call(*tensors):
        result = attention(*map(_aligned, tensors))
        if result.requires_grad:
            result.register_hook(_aligned)
        return result

    return call


def in_float32(function):
    return lambda x: function(x.float()).to(x.dtype)


CUDA_WORKAROUNDS = {"attention": with_aligned_rows, "causal_attention": with_aligned_rows, "cumsum": in_float32}
