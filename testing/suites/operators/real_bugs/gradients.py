"""Wrong in the backward pass."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

from devtest import Input, Operator
from testing.suites.operators.real_bugs.registry import real_bug


@triton.jit
def _product(a, b, y, count, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(a + at, at < count) * tl.load(b + at, at < count), at < count)


def product(a, b, out=None):
    """Takes its arguments to be contiguous, and writes without telling autograd."""
    out = b.new_empty(b.shape) if out is None else out
    _product[(triton.cdiv(b.numel(), 4096),)](a, b, out, b.numel(), 4096)
    return out


def declare_square(backward):
    """x * x, with `backward(dy, x)`."""

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x.clone(memory_format=torch.contiguous_format))
            return x * x

        @staticmethod
        @once_differentiable
        def backward(ctx, dy):
            return 2 * backward(dy, *ctx.saved_tensors)

    return Operator(
        lambda x: Square.apply(x),
        lambda x: x * x,
        lambda m, n, dtype: dict(x=Input((m, n), dtype, requires_grad=True)),
        sizes=dict(m=16, n=256),
        dtypes=[torch.float32],
    )


@real_bug("fla-org/flash-linear-attention/pull/871", "values")
def upstream_strides_are_ignored(fixed):
    """The backward reads its upstream gradient as if it were contiguous."""
    return declare_square(lambda dy, x: product(dy.contiguous() if fixed else dy, x))


@real_bug("linkedin/Liger-Kernel/pull/376", "values")
def backward_overwrites_its_upstream(fixed):
    """The gradient is stored over the upstream one, which a residual branch still needs."""

    def backward(dy, x):
        dy = dy.contiguous()
        return product(dy, x, None if fixed else dy)

    return declare_square(backward)


@real_bug("axolotl-ai-cloud/axolotl/pull/3892", "gradients_retained_graph")
def backward_overwrites_what_it_saved(fixed):
    """A second backward over the same graph silently uses what the first left behind."""
    return declare_square(lambda dy, x: product(dy.contiguous(), x, None if fixed else x))


def declare_linear_loss(scale, detach):
    """A linear layer and a cross entropy for each token, whose gradients the forward already works out."""

    class Loss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w, target):
            logits = x @ w.T
            slopes = logits.softmax(1) - F.one_hot(target, len(w)) if any(ctx.needs_input_grad) else None
            ctx.save_for_backward(x, w, slopes, detach(w if ctx.needs_input_grad[0] else None))
            return F.cross_entropy(logits, target, reduction="none")

        @staticmethod
        @once_differentiable
        def backward(ctx, dy):
            x, w, slopes, _ = ctx.saved_tensors
            return (slopes * dy[:, None]) @ w, (slopes * scale(dy)).T @ x, None

    return Operator(
        lambda x, w, target: Loss.apply(x, w, target),
        lambda x, w, target: F.cross_entropy(x @ w.T, target, reduction="none"),
        lambda m, v, k, dtype: dict(
            x=Input((m, k), dtype, requires_grad=True),
            w=Input((v, k), dtype, requires_grad=True),
            target=Input((m,), torch.int64, low=0, high=v),
        ),
        sizes=dict(m=32, v=128, k=16),
        dtypes=[torch.float32],
    )


@real_bug("linkedin/Liger-Kernel/pull/1298", "values")
def first_upstream_value_serves_for_all(fixed):
    """With no reduction, the weight's gradient is scaled by the first token's upstream gradient."""
    return declare_linear_loss(lambda dy: dy[:, None] if fixed else dy[:1], lambda saved: saved)


@real_bug("linkedin/Liger-Kernel/pull/1157", "gradients")
def frozen_input_breaks_the_forward(fixed):
    """A tensor that exists only if the input requires grad is detached whether it exists or not."""
    return declare_linear_loss(
        lambda dy: dy[:, None], lambda saved: None if fixed and saved is None else saved.detach()
    )
