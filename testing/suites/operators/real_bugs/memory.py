"""Reads of memory that is not the kernel's, or that holds nothing."""

import torch
import triton
import triton.language as tl

from devtest import Input, Operator
from testing.suites.operators.real_bugs.registry import real_bug
from testing.suites.operators.real_bugs.tiles import block_for, my_rows, row_grid


@triton.jit
def _add_bias(x, bias, y, m, n, FIXED: tl.constexpr, BLOCK: tl.constexpr):
    rows, columns = my_rows(), tl.arange(0, BLOCK)[None, :]
    inside = (rows < m) & (columns < n)
    values = tl.load(x + rows * n + columns, inside if FIXED else (rows < m) & (columns < BLOCK))
    tl.store(y + rows * n + columns, values + tl.load(bias + columns, columns < n), inside)


@real_bug("microsoft/onnxruntime/pull/17943", "bounds")
def whole_block_is_loaded(fixed):
    """Every thread loads its vector, and only those inside the row use it."""

    def op(x, bias):
        y = x.new_empty(x.shape)
        if y.numel():
            _add_bias[row_grid(len(x))](x.contiguous(), bias.contiguous(), y, *x.shape, fixed, block_for(x.shape[1]))
        return y

    return Operator(
        op,
        lambda x, bias: x + bias,
        lambda m, n, dtype: dict(x=Input((m, n), dtype), bias=Input((n,), dtype)),
        sizes=dict(m=16, n=512),
        dtypes=[torch.float32],
    )


@triton.jit
def _differences(ends, lengths, count, FIXED: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * 1024 + tl.arange(0, 1024)
    before = tl.load(ends + at - 1, (at < count) & (at > 0) if FIXED else at < count)
    tl.store(lengths + at, tl.load(ends + at, at < count) - tl.where(at == 0, 0, before), at < count)


@real_bug("vllm-project/vllm-ascend/issues/16275", "bounds")
def where_evaluates_both_arms(fixed):
    """The element before the first is loaded, and then discarded."""

    def op(ends):
        lengths = ends.new_empty(ends.shape)
        _differences[(triton.cdiv(len(ends), 1024),)](ends.contiguous(), lengths, len(ends), fixed)
        return lengths

    return Operator(
        op,
        lambda ends: ends.diff(prepend=ends.new_zeros(1)),
        lambda n, dtype: dict(ends=Input((n,), dtype, low=0, high=100)),
        sizes=dict(n=64),
        dtypes=[torch.int32],
    )


@real_bug("Dao-AILab/flash-attention/issues/2374", "values")
def unused_cache_slots_reach_the_result(fixed):
    """Their weights are 0, but 0 times NaN is NaN."""

    def attend(scores, cache, used, clean):
        weights = scores.masked_fill(torch.arange(len(cache), device=cache.device) >= used, -torch.inf).softmax(1)
        return weights[:, :used] @ cache[:used] if clean else weights @ cache

    return Operator(
        lambda scores, cache, used: attend(scores, cache, used, fixed),
        lambda scores, cache, used: attend(scores, cache, used, True),
        lambda m, used, dtype: dict(
            scores=Input((m, used + 16), dtype),
            cache=Input((used + 16, 32), dtype, defined=torch.arange(used + 16)[:, None] < used),
            used=used,
        ),
        sizes=dict(m=8, used=112),
        dtypes=[torch.float32],
    )
