"""Wrong on some values, or in some layout."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from devtest import Input, Operator
from testing.suites.operators.real_bugs.registry import real_bug
from testing.suites.operators.real_bugs.tiles import elementwise


@triton.jit
def _softcap(x, FIXED: tl.constexpr):
    if FIXED:
        return 50 * (1 - 2 / (tl.exp(x / 25) + 1))
    return 50 * (tl.exp(x / 50) - tl.exp(-x / 50)) / (tl.exp(x / 50) + tl.exp(-x / 50))


@real_bug("vllm-project/vllm/pull/56579", "values")
def softcap_overflows(fixed):
    """Both exponentials overflow for scores above 4,400."""
    return Operator(
        elementwise(_softcap, fixed),
        lambda x: 50 * (x / 50).tanh(),
        lambda m, n, dtype: dict(x=Input((m, n), dtype)),
        sizes=dict(m=16, n=256),
        dtypes=[torch.float16],
    )


@triton.jit
def _gelu(x, FIXED: tl.constexpr):
    inner = 1.5957691216057308 * (x + 0.044715 * x * x * x)
    if FIXED:
        inner = tl.where(inner > 30, 30.0, inner)
    return 0.5 * x * (1 + (tl.exp(inner) - 1) / (tl.exp(inner) + 1))


@real_bug("intel/llm-scaler/pull/484", "values")
def gelu_overflows(fixed):
    """tanh as (exp(2z) - 1) / (exp(2z) + 1) is NaN for inputs above 11."""
    return Operator(
        elementwise(_gelu, fixed),
        lambda x: F.gelu(x, approximate="tanh"),
        lambda m, n, dtype: dict(x=Input((m, n), dtype)),
        sizes=dict(m=16, n=256),
        dtypes=[torch.float16],
    )


def attention(q, k, v):
    """For one query in each row: (b, d), (b, s, d), (b, s, d)."""
    return torch.einsum("bs,bsd->bd", (torch.einsum("bd,bsd->bs", q, k) / 8).softmax(1), v)


@real_bug("pytorch/executorch/pull/22133", "sizes")
def split_attention_without_a_maximum(fixed):
    """The path for long sequences subtracts a constant in place of the maximum, so large scores overflow."""

    def op(q, k, v):
        if k.shape[1] <= 256:
            return attention(q, k, v)
        scores = torch.einsum("bd,bsd->bs", q, k) / 8
        weights = (scores - (scores.amax(1, keepdim=True) if fixed else 5)).exp()
        parts = [torch.einsum("bs,bsd->bd", *pair) for pair in zip(weights.chunk(8, 1), v.chunk(8, 1), strict=True)]
        return sum(parts) / weights.sum(1, keepdim=True)

    return Operator(
        op,
        attention,
        lambda b, s, d, dtype: dict(q=Input((b, d), dtype), k=Input((b, s, d), dtype), v=Input((b, s, d), dtype)),
        sizes=dict(b=4, s=128, d=[64]),
        dtypes=[torch.float32],
    )


@real_bug("pytorch/pytorch/issues/182328", "registration")
def fake_keeps_the_padding(fixed):
    """The kernel returns rows without their padding, and the fake was not updated."""

    @torch.library.custom_op(f"real_bugs::unpad_{fixed}", mutates_args=())
    def unpad(x: torch.Tensor, width: int) -> torch.Tensor:
        return (x[:, :width] * 2).contiguous()

    unpad.register_fake(lambda x, width: x.new_empty(x.shape[0], width if fixed else x.shape[1]))
    return Operator(
        unpad,
        lambda x, width: x[:, :width] * 2,
        lambda m, n, dtype: dict(x=Input((m, n + -n % 256), dtype), width=n),
        sizes=dict(m=16, n=1024),
        dtypes=[torch.float32],
    )


@real_bug("NVIDIA/cuEquivariance/issues/223", "registration")
def fake_keeps_the_strides(fixed):
    """The kernel's result is contiguous, and the fake's has the strides of the input."""

    @torch.library.custom_op(f"real_bugs::scale_{fixed}", mutates_args=())
    def scale(x: torch.Tensor) -> torch.Tensor:
        return x.contiguous() * 2

    scale.register_fake(lambda x: x.new_empty(x.shape) if fixed else torch.empty_like(x))
    return Operator(
        scale,
        lambda x: x * 2,
        lambda m, n, dtype: dict(x=Input((m, n), dtype)),
        sizes=dict(m=16, n=64),
        dtypes=[torch.float32],
    )
