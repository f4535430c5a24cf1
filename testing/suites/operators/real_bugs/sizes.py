"""Wrong at a size that is ragged, empty, or served by another path."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from devtest import Input, Operator
from testing.suites.operators.real_bugs.registry import real_bug
from testing.suites.operators.real_bugs.tiles import block_for, my_rows, row_grid


@triton.jit
def _linear(x, w, y, m, n, k, FIXED: tl.constexpr):
    rows, columns = my_rows(), tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 64):
        inner = start + tl.arange(0, 64)
        left = tl.load(x + rows * k + inner[None, :], (rows < m) & (inner[None, :] < k), 0.0)
        right = tl.load(w + columns * k + inner[:, None], (columns < n) & (inner[:, None] < k), 0.0)
        total += tl.dot(left, right, input_precision="ieee")
    if FIXED:
        tl.store(y + rows * n + columns, total, (rows < m) & (columns < n))
    else:
        tl.store(y + rows * n + columns, total)


@real_bug("Dao-AILab/flash-attention/pull/2790", "sizes")
def store_without_its_mask(fixed):
    """A matrix product stores whole tiles."""

    def op(x, w):
        y = x.new_empty(len(x), len(w))
        _linear[*row_grid(len(x)), triton.cdiv(len(w), 64)](
            x.contiguous(), w.contiguous(), y, *y.shape, x.shape[1], fixed
        )
        return y

    return Operator(
        op,
        lambda x, w: x @ w.T,
        lambda m, n, k, dtype: dict(x=Input((m, k), dtype), w=Input((n, k), dtype)),
        sizes=dict(m=128, n=128, k=64),
        dtypes=[torch.float32],
    )


@triton.jit
def _layer_norm(x, y, m, n, FIXED: tl.constexpr, BLOCK: tl.constexpr):
    rows, columns = my_rows(), tl.arange(0, BLOCK)[None, :]
    inside = (rows < m) & (columns < n)
    values = tl.load(x + rows * n + columns, inside, 0.0).to(tl.float32)
    centred = values - tl.sum(values, 1, keep_dims=True) / n
    if FIXED:
        centred = tl.where(inside, centred, 0.0)
    tl.store(
        y + rows * n + columns, centred * tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / n + 1e-5), inside
    )


@real_bug("linkedin/Liger-Kernel/pull/582", "sizes")
def variance_counts_the_padding(fixed):
    """The lanes past the end of a row add the square of its mean to the variance."""

    def op(x):
        y = x.new_empty(x.shape)
        _layer_norm[row_grid(len(x))](x.contiguous(), y, *x.shape, fixed, block_for(x.shape[1]))
        return y

    return Operator(
        op,
        lambda x: F.layer_norm(x, x.shape[1:]),
        lambda m, n, dtype: dict(x=Input((m, n), dtype)),
        sizes=dict(m=16, n=512),
        dtypes=[torch.float32],
    )


@real_bug("ggml-org/llama.cpp/pull/8311", "sizes")
def split_assumes_whole_steps(fixed):
    """Blocks share the inner axis in steps of 128, but it need only be a multiple of 64."""

    def op(x, w):
        if x.shape[1] % 64:
            raise ValueError("k must be a multiple of 64")
        steps = triton.cdiv(x.shape[1], 128) if fixed else x.shape[1] // 128
        edges = [steps * block // 4 * 128 for block in range(5)]
        return sum(x[:, edges[i] : edges[i + 1]] @ w[:, edges[i] : edges[i + 1]].T for i in range(4))

    return Operator(
        op,
        lambda x, w: x @ w.T,
        lambda m, n, k, dtype: dict(x=Input((m, k), dtype), w=Input((n, k), dtype)),
        sizes=dict(m=32, n=64, k=1024),
        dtypes=[torch.float32],
    )


@real_bug("kekzl/imp/pull/2056", "sizes")
def one_expert_to_a_thread(fixed):
    """A router with 256 threads never proposes an expert past the 256th."""
    return Operator(
        lambda x: (x if fixed else x[:, :256]).topk(2).values,
        lambda x: x.topk(2).values,
        lambda tokens, experts, dtype: dict(x=Input((tokens, experts), dtype)),
        sizes=dict(tokens=32, experts=128),
        dtypes=[torch.float32],
    )


@real_bug("vllm-project/vllm/pull/38070", "sizes")
def experts_past_255_are_skipped(fixed):
    """A block returns early if its expert's number is above 255."""

    def op(x, w, experts):
        y = x * w[experts]
        return y if fixed else y.masked_fill(experts[:, None] > 255, 0)

    return Operator(
        op,
        lambda x, w, experts: x * w[experts],
        lambda m, e, n, dtype: dict(
            x=Input((m, n), dtype), w=Input((e, n), dtype), experts=Input((m,), torch.int64, low=0, high=e)
        ),
        sizes=dict(m=32, e=range(1, 2048), n=64),
        dtypes=[torch.float32],
    )


@real_bug("linkedin/Liger-Kernel/pull/477", "sizes")
def rope_shares_one_batch_of_angles(fixed):
    """Every sequence is turned by the angles of the first, although each may have its own."""

    def rope(x, angles):
        first, second = x.chunk(2, -1)
        return torch.cat(
            [first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], -1
        )

    return Operator(
        lambda x, angles: rope(x, angles if fixed else angles[:1]),
        rope,
        lambda b, s, d, dtype: dict(x=Input((b, s, 2 * d), dtype), angles=Input((b, s, d), dtype)),
        sizes=dict(b=1, s=128, d=32),
        dtypes=[torch.float32],
    )


@real_bug("ROCm/tritonBLAS/issues/42", "sizes")
def fewer_programs_than_chiplets(fixed):
    """Tiles are dealt to eight chiplets in chunks, and a small product makes the chunk 0."""

    def op(x, w):
        tiles = triton.cdiv(len(x), 32) * triton.cdiv(len(w), 32)
        chunk = max(tiles // 8, 1) if fixed else tiles // 8
        return x @ w.T if triton.cdiv(tiles, chunk) else x.new_empty(len(x), len(w))

    return Operator(
        op,
        lambda x, w: x @ w.T,
        lambda m, n, k, dtype: dict(x=Input((m, k), dtype), w=Input((n, k), dtype)),
        sizes=dict(m=128, n=128, k=64),
        dtypes=[torch.float32],
    )


@real_bug("RL-Align/RL-Kernel/pull/243", "sizes")
def empty_batch_leaves_the_graph(fixed):
    """With no tokens the result is a new tensor, from which no gradient flows."""
    return Operator(
        lambda x, w: x @ w.T if fixed or len(x) else x.new_empty(0, len(w)),
        lambda x, w: x @ w.T,
        lambda m, n, k, dtype: dict(
            x=Input((m, k), dtype, requires_grad=True), w=Input((n, k), dtype, requires_grad=True)
        ),
        sizes=dict(m=32, n=128, k=64),
        dtypes=[torch.float32],
    )


class _EmptyBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, fixed):
        ctx.save_for_backward(q, k)
        ctx.fixed = fixed
        return q @ k.T

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, dy):
        q, k = ctx.saved_tensors
        if not dy.numel():
            if not ctx.fixed:
                raise RuntimeError("the backward's preprocessing does not accept these strides")
            return torch.zeros_like(q), torch.zeros_like(k), None
        return dy.to(k.dtype) @ k, dy.to(q.dtype).T @ q, None


@real_bug("Dao-AILab/flash-attention/pull/2776", "sizes")
def backward_rejects_no_queries(fixed):
    """The forward accepts an empty sequence, and the backward raises."""
    return Operator(
        lambda q, k: _EmptyBackward.apply(q, k, fixed),
        lambda q, k: q @ k.T,
        lambda m, n, dtype: dict(
            q=Input((m, 64), dtype, requires_grad=True), k=Input((n, 64), dtype, requires_grad=True)
        ),
        sizes=dict(m=128, n=128),
        dtypes=[torch.float32],
    )
