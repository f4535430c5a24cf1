"""Offsets that do not fit in 32 bits, and grids that do not fit on the device."""

import torch
import triton
import triton.language as tl

from devtest import Input, Operator
from testing.suites.operators.real_bugs.registry import real_bug
from testing.suites.operators.real_bugs.tiles import ROWS, block_for, my_rows, row_grid


@triton.jit
def _take_rows(table, index, y, m, n, stride, FIXED: tl.constexpr, BLOCK: tl.constexpr):
    rows, columns = my_rows(), tl.arange(0, BLOCK)[None, :]
    inside = (rows < m) & (columns < n)
    picked = tl.load(index + rows, rows < m, 0)
    if FIXED:
        picked = picked.to(tl.int64)
    tl.store(y + rows * n + columns, tl.load(table + picked * stride + columns, inside), inside)


@real_bug("flagos-ai/FlagGems/pull/4156", "huge")
def index_times_stride_wraps(fixed):
    """An int32 index is multiplied by the stride before it is widened."""

    def op(table, index):
        table = table if table.stride(1) == 1 else table.contiguous()
        y = table.new_empty(len(index), table.shape[1])
        _take_rows[row_grid(len(y))](
            table, index.contiguous(), y, *y.shape, table.stride(0), fixed, block_for(y.shape[1])
        )
        return y

    return Operator(
        op,
        lambda table, index: table[index],
        lambda m, rows, n, dtype: dict(table=Input((rows, n), dtype), index=Input((m,), torch.int32, low=0, high=rows)),
        sizes=dict(m=32, rows=128, n=256),
        dtypes=[torch.float32],
    )


@triton.jit
def _rms_norm(x, y, m, n, FIXED: tl.constexpr, BLOCK: tl.constexpr):
    rows = my_rows() if FIXED else tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, BLOCK)[None, :]
    inside = (rows < m) & (columns < n)
    values = tl.load(x + rows * n + columns, inside, 0.0).to(tl.float32)
    tl.store(y + rows * n + columns, values * tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / n + 1e-6), inside)


@real_bug("linkedin/Liger-Kernel/pull/804", "huge", needs_gpu=True)
def row_offset_wraps(fixed):
    """The row's number stays 32 bits wide. The input is made contiguous, so only a tensor of real size shows it."""

    def op(x):
        y = x.new_empty(x.shape)
        _rms_norm[row_grid(len(x))](x.contiguous(), y, *x.shape, fixed, block_for(x.shape[1]))
        return y

    return Operator(
        op,
        lambda x: x * x.square().mean(1, keepdim=True).add(1e-6).rsqrt(),
        lambda m, n, dtype: dict(x=Input((m, n), dtype)),
        sizes=dict(m=16, n=256),
        dtypes=[torch.float16],
    )


@triton.jit
def _running_sum(x, y, steps, BATCH_AXIS: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    start = tl.program_id(BATCH_AXIS).to(tl.int64) * steps
    tl.store(y + start + at, tl.cumsum(tl.load(x + start + at, at < steps, 0.0).to(tl.float32)), at < steps)


@real_bug("fla-org/flash-linear-attention/issues/172", "huge", needs_gpu=True)
def batch_on_the_grids_last_axis(fixed):
    """That axis holds at most 65,535 blocks."""

    def op(x):
        y = x.new_empty(x.shape)
        grid, axis = ((len(x),), 0) if fixed else ((1, 1, len(x)), 2)
        _running_sum[grid](x.contiguous(), y, x.shape[1], axis, block_for(x.shape[1]))
        return y

    return Operator(
        op,
        lambda x: x.cumsum(1),
        lambda b, steps, dtype: dict(x=Input((b, steps), dtype)),
        sizes=dict(b=8, steps=32),
        dtypes=[torch.float32],
    )
