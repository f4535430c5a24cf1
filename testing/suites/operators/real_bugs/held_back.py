"""Gathered once the aspects were written, from searches that named no kind of bug, to measure them fairly."""

import functools
import math

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

from devtest import Input, Operator
from testing.suites.operators.real_bugs import registry
from testing.suites.operators.real_bugs.tiles import block_for, my_rows, row_grid
from testing.suites.operators.real_bugs.values import attention

real_bug = functools.partial(registry.real_bug, held_back=True)


def declare_product(op, **sizes):
    return Operator(
        op,
        lambda x, w: x @ w.T,
        lambda m, n, k, dtype: dict(x=Input((m, k), dtype), w=Input((n, k), dtype)),
        sizes=sizes,
        dtypes=[torch.float32],
    )


@real_bug("vllm-project/vllm/issues/7400", "sizes")
def narrow_tile_stores_as_the_wide_one(fixed):
    """Widths that are odd multiples of 64 take a narrow tile, whose threads store twice the results that they have."""

    def op(x, w):
        if len(w) % 64:
            raise ValueError("the width must be a multiple of 64")
        y = x @ w.T
        if len(w) % 128 and not fixed:
            y.view(len(x), len(w) // 64, 64)[..., 32:] = 0
        return y

    return declare_product(op, m=16, n=256, k=128)


@real_bug("ml-explore/mlx/issues/3887", "sizes")
def inner_tail_is_bounded_by_the_tile(fixed):
    """The kernel for many rows loads a whole last step of the inner axis, and so the start of the next row."""

    def op(x, w):
        extra = -x.shape[1] % 64
        if fixed or len(x) < 64 or not extra or not len(w):
            return x @ w.T
        x, w = (F.pad(t.flatten(), (0, extra)).unfold(0, t.shape[1] + extra, t.shape[1]) for t in (x, w))
        return x @ w.T

    return declare_product(op, m=128, n=64, k=128)


@real_bug("ml-explore/mlx/pull/3922", "huge")
def rows_left_are_counted_in_16_bits(fixed):
    """If the rows do not fill whole tiles, each tile counts those that are left, in a short."""

    def op(x, w):
        left = len(x) - torch.arange(len(x), device=x.device) // 64 * 64
        is_stored = (left if fixed or len(x) % 64 == 0 else left.short()) > 0
        return (x @ w.T).where(is_stored[:, None], 0)

    return declare_product(op, m=128, n=64, k=128)


@real_bug("flashinfer-ai/flashinfer/pull/847", "sizes")
def decode_ignores_the_position_offset(fixed):
    """The kernel for a single query turns it as if it stood at position 0."""

    def turned(q, offset):
        angles = (offset + torch.arange(len(q), device=q.device))[:, None].double() / 64
        first, second = q.chunk(2, 1)
        cos, sin = angles.cos().to(q.dtype), angles.sin().to(q.dtype)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], 1)

    return Operator(
        lambda q, offset: turned(q, offset if fixed or len(q) > 1 else 0),
        turned,
        lambda queries, d, dtype: dict(q=Input((queries, 2 * d), dtype), offset=100),
        sizes=dict(queries=32, d=32),
        dtypes=[torch.float32],
    )


@real_bug("meta-pytorch/segment-anything-fast/pull/71", "values")
def bias_is_not_scaled_for_exp2(fixed):
    """The scores are multiplied by log2(e) for exp2, and the bias is not."""

    def op(scores, bias):
        exponents = (scores + bias) * math.log2(math.e) if fixed else scores * math.log2(math.e) + bias
        weights = (exponents - exponents.amax(1, keepdim=True)).exp2() if scores.numel() else exponents
        return weights / weights.sum(1, keepdim=True)

    return Operator(
        op,
        lambda scores, bias: (scores + bias).softmax(1),
        lambda m, n, dtype: dict(scores=Input((m, n), dtype), bias=Input((m, n), dtype)),
        sizes=dict(m=16, n=64),
        dtypes=[torch.float32],
    )


@real_bug("ModelTC/LightLLM/issues/357", "values")
def activation_overwrites_its_input(fixed):
    """The result is stored over the first half of each row."""

    def op(x):
        gate, up = (x.clone() if fixed else x).unflatten(1, (2, x.shape[1] // 2)).unbind(1)
        return gate.copy_(F.silu(gate) * up).clone()

    return Operator(
        op,
        lambda x: F.silu(x[:, : x.shape[1] // 2]) * x[:, x.shape[1] // 2 :],
        lambda m, n, dtype: dict(x=Input((m, 2 * n), dtype)),
        sizes=dict(m=16, n=128),
        dtypes=[torch.float32],
    )


@real_bug("sgl-project/sglang/pull/2479", "sizes")
def short_prompts_leave_splits_empty(fixed):
    """Decoding is wrong for short prompts. Here a split with no keys writes nothing, and is merged all the same."""

    def op(q, k, v):
        parts, totals = q.new_empty(8, *q.shape), q.new_empty(8, len(q))
        step = max(triton.cdiv(k.shape[1], 8), 1)
        used = triton.cdiv(k.shape[1], step)
        for split in range(used):
            keys, values = (each[:, split * step : (split + 1) * step] for each in (k, v))
            parts[split] = attention(q, keys, values)
            totals[split] = (torch.einsum("bd,bsd->bs", q, keys) / 8).logsumexp(1)
        merged = used if fixed else 8
        return (parts[:merged] * totals[:merged].softmax(0)[..., None]).sum(0)

    return Operator(
        op,
        attention,
        lambda b, s, d, dtype: dict(q=Input((b, d), dtype), k=Input((b, s, d), dtype), v=Input((b, s, d), dtype)),
        sizes=dict(b=4, s=128, d=[64]),
        dtypes=[torch.float32],
    )


def declare_with_backward(forward, backward, **sizes):
    """An operator of one matrix, with `backward(dy, x)`."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(x)

        @staticmethod
        @once_differentiable
        def backward(ctx, dy):
            return backward(dy, *ctx.saved_tensors)

    return Operator(
        lambda x: Function.apply(x),
        forward,
        lambda d, t, dtype: dict(x=Input((d, t), dtype, requires_grad=True)),
        sizes=sizes,
        dtypes=[torch.float32],
    )


@real_bug("fla-org/flash-linear-attention/issues/1140", "sizes")
def short_chunk_shifts_the_states_gradient(fixed):
    """The final state holds the last tokens. The first of them is clamped to 0, which shifts a shorter chunk."""

    def backward(state_grad, x):
        start = x.shape[1] - 3 if fixed else max(0, x.shape[1] - 3)
        slots = torch.arange(x.shape[1], device=x.device) - start
        return state_grad[:, slots.clamp(min=0)].where(slots >= 0, 0)

    return declare_with_backward(lambda x: F.pad(x, (3, 0))[:, -3:].clone(), backward, d=16, t=64)


@real_bug("state-spaces/mamba/issues/368", "sizes")
def softplus_makes_the_padding_decay(fixed):
    """Steps past the end are loaded as 0, which softplus turns into a step of log 2."""

    def decay(x):
        return (-F.softplus(x).sum(1) / 256).exp()

    def backward(dy, x):
        return -(dy * decay(x if fixed else F.pad(x, (0, -x.shape[1] % 128))))[:, None] * x.sigmoid() / 256

    return declare_with_backward(decay, backward, d=16, t=256)


@triton.jit
def _silu_backward(dy, x, dx, m, n, dy_row, dy_column, x_row, BLOCK: tl.constexpr):
    rows, columns = my_rows(), tl.arange(0, BLOCK)[None, :]
    inside = (rows < m) & (columns < n)
    values = tl.load(x + rows * x_row + columns, inside, 0.0).to(tl.float32)
    slope = tl.sigmoid(values) * (1 + values * (1 - tl.sigmoid(values)))
    tl.store(dx + rows * n + columns, slope * tl.load(dy + rows * dy_row + columns * dy_column, inside), inside)


@real_bug("fla-org/flash-linear-attention/issues/1138", "values")
def saved_tensor_is_read_with_the_upstreams_strides(fixed):
    """And the upstream gradient's last stride is taken to be 1."""

    def backward(dy, x):
        dx, x = x.new_empty(x.shape), x.contiguous()
        strides = (*dy.stride(), x.shape[1]) if fixed else (dy.stride(0), 1, dy.stride(0))
        _silu_backward[row_grid(len(x))](dy, x, dx, *x.shape, *strides, block_for(x.shape[1]))
        return dx

    def forward(x):
        block_for(x.shape[1])  # to refuse what the backward could not do
        return F.silu(x)

    return declare_with_backward(forward, backward, d=16, t=64)


@triton.jit
def _lower_triangle(x, y, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows, end = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], (tl.program_id(0) + 1) * ROWS
    columns = tl.arange(0, COLUMNS)[None, :]
    for _ in range(0, end, COLUMNS):
        inside = (rows < n) & (columns < n)
        tl.store(y + rows * n + columns, tl.load(x + rows * n + columns, inside & (columns <= rows), 0.0), inside)
        columns += COLUMNS
    for start in range(end, n, COLUMNS):
        tl.store(y + rows * n + columns, 0.0, (rows < n) & (start + tl.arange(0, COLUMNS)[None, :] < n))
        columns += COLUMNS


@real_bug("state-spaces/mamba/pull/537", "autotuning")
def one_of_the_autotuners_configurations_overshoots(fixed):
    """A second loop takes the first to have ended on the diagonal, which a tile that is wider than high does not."""
    tiles = [(128, 128), (128, 64), *([] if fixed else [(64, 128)])]
    configs = [triton.Config({"ROWS": rows, "COLUMNS": columns}) for rows, columns in tiles]
    # The timer stands for a GPU on which the first is the fastest.
    kernel = triton.autotune(configs, ["n"], do_bench=lambda launch, quantiles: [1.0] * 3)(_lower_triangle)

    def op(x):
        y = x.new_empty(x.shape)
        kernel[lambda meta: (triton.cdiv(len(x), meta["ROWS"]),)](x.contiguous(), y, len(x))
        return y

    return Operator(
        op, lambda x: x.tril(), lambda n, dtype: dict(x=Input((n, n), dtype)), sizes=dict(n=256), dtypes=[torch.float32]
    )


@real_bug("ml-explore/mlx/pull/1835", "sizes")
def sort_takes_a_unit_axis_for_its_own(fixed):
    """The contiguous path takes the least stride of the other axes between segments, and an axis of 1 has stride 1."""

    def op(x):
        x = x.contiguous()
        if x.shape[2] == 1 and not fixed:
            x = x.as_strided(x.shape, (min(x.stride(0), x.stride(2)), 1, 1))
        return x.sort(1).values

    return Operator(
        op,
        lambda x: x.sort(1).values,
        lambda b, z, n, dtype: dict(x=Input((b, z, n), dtype)),
        sizes=dict(b=4, z=64, n=8),
        dtypes=[torch.float32],
    )


@triton.jit
def _scan_down(x, y, steps, width, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * steps * width + tl.arange(0, BLOCK)[:, None] * width
    for start in range(0, width, 64):
        columns = start + tl.arange(0, 64)[None, :]
        inside = (tl.arange(0, BLOCK)[:, None] < steps) & (columns < width)
        tl.store(y + at + columns, tl.cumsum(tl.load(x + at + columns, inside, 0.0).to(tl.float32), 0), inside)


@real_bug("ml-explore/mlx/pull/4420", registry.CRASH)
def grid_is_divided_one_axis_at_a_time(fixed):
    """The grid is the shape over the scanned size. A factor that no single axis holds stays in, as extra blocks."""

    def op(x):
        y, (batch, steps, width) = x.new_empty(x.shape), x.shape
        if y.numel():
            blocks, divisor = 1, steps * width
            for length in x.shape:
                blocks, divisor = (blocks, divisor // length) if divisor % length == 0 else (blocks * length, divisor)
            blocks = batch if fixed else blocks // divisor if blocks % divisor == 0 and x.is_contiguous() else blocks
            _scan_down[(blocks,)](x.contiguous(), y, steps, width, block_for(steps, 2**13))
        return y

    return Operator(
        op,
        lambda x: x.cumsum(1),
        lambda b, steps, n, dtype: dict(x=Input((b, steps, n), dtype)),
        sizes=dict(b=[4, 1, 3], steps=64, n=64),
        dtypes=[torch.float32],
    )


@triton.jit
def _scan_with_a_carry(x, y, carries, n, FIXED: tl.constexpr, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    for start in range(0, n, BLOCK):
        values = tl.load(x + row * n + start + lanes, start + lanes < n, 0.0).to(tl.float32)
        sums = tl.cumsum(values) + tl.load(carries + row, volatile=True)
        tl.store(y + row * n + start + lanes, sums, start + lanes < n)
        if FIXED:
            tl.debug_barrier()
        tl.store(carries + row + 0 * lanes, sums, lanes == BLOCK - 1)
        tl.debug_barrier()


@real_bug("ml-explore/mlx/pull/2591", "reruns", needs_gpu=True)
def scan_races_on_its_carry(fixed):
    """A race in a long scan. Here the last warp stores the next carry while another has yet to read this one."""

    def op(x):
        y, carries = x.new_empty(x.shape), x.new_zeros(len(x), dtype=torch.float32)
        _scan_with_a_carry[(len(x),)](x.contiguous(), y, carries, x.shape[1], fixed, 1024, num_warps=16)
        return y

    return Operator(
        op,
        lambda x: x.cumsum(1),
        lambda m, n, dtype: dict(x=Input((m, n), dtype)),
        sizes=dict(m=[1, 4], n=8192),
        dtypes=[torch.float32],
    )


@real_bug("ml-explore/mlx/issues/4538", None, needs_gpu=True)
def sort_wraps_at_2_to_the_32(fixed):
    """A row's offset is unsigned and 32 bits wide, in a path that only contiguous tensors take."""

    def op(x):
        y = x.contiguous().sort(1).values
        if not fixed and y.numel() > 2**32:
            y[0] = y[-1]
        return y

    return Operator(
        op,
        lambda x: x.sort(1).values,
        lambda m, n, dtype: dict(x=Input((m, n), dtype)),
        sizes=dict(m=16, n=256),
        dtypes=[torch.uint8],
    )
