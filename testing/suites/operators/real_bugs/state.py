"""Wrong by what happened before: an autotuner's trials, a captured graph, or another warp."""

import itertools

import torch
import triton
import triton.language as tl

from devtest import Input, Operator
from testing.suites.operators.real_bugs.registry import real_bug
from testing.suites.operators.real_bugs.tiles import block_for


@triton.jit
def _sum(x, total, count, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(x + at, at < count, 0.0).to(tl.float32)))


def _one_trial(launch, quantiles):
    """Triton's own timer needs a GPU."""
    launch()
    return [1.0] * len(quantiles)


@real_bug("triton-lang/triton/issues/4217", "values")
def autotuner_adds_its_trials(fixed):
    """The first call at each size adds up every trial's result."""
    configs = [triton.Config({"BLOCK": block}) for block in (1024, 2048)]
    kernel = triton.autotune(configs, ["count"], reset_to_zero=["total"] if fixed else None, do_bench=_one_trial)(_sum)

    def op(x):
        total = x.new_zeros((), dtype=torch.float32)
        kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x.contiguous(), total, len(x))
        return total.to(x.dtype)

    return Operator(
        op, lambda x: x.sum(), lambda n, dtype: dict(x=Input((n,), dtype)), sizes=dict(n=4096), dtypes=[torch.float32]
    )


@real_bug("deepseek-ai/DeepGEMM/pull/451", "graph", needs_gpu=True)
def replay_accepts_stale_tags(fixed):
    """A partial result counts as ready if it bears the launch's number, and a replay has the number of its capture."""
    launches, workspaces = itertools.count(1), {}

    def op(x):
        key = (x.shape, x.dtype, x.device)
        if key not in workspaces:
            workspaces[key] = (x.new_zeros((), dtype=torch.int64), x.new_zeros(x.shape))
        (tag, partial), launch = workspaces[key], next(launches)
        if fixed:
            tag.zero_()
        partial.copy_(torch.where(tag == launch, partial, x * 2))
        tag.fill_(launch)
        return partial.clone()

    return Operator(
        op,
        lambda x: x * 2,
        lambda m, n, dtype: dict(x=Input((m, n), dtype)),
        sizes=dict(m=16, n=256),
        dtypes=[torch.float32],
    )


@triton.jit
def _softmax(x, y, scratch, n, FIXED: tl.constexpr, BLOCK: tl.constexpr):
    row, at = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    values = tl.load(x + row * n + at, at < n, -float("inf")).to(tl.float32)
    scratch += row * BLOCK
    tl.store(scratch + at, values)
    tl.debug_barrier()
    weights = tl.exp(values - tl.max(tl.load(scratch + BLOCK - 1 - at)))
    mirrored = tl.load(scratch + BLOCK - 1 - at, volatile=True)
    if FIXED:
        tl.debug_barrier()
    tl.store(scratch + at, weights)
    total = tl.sum(tl.exp(mirrored - tl.max(values)))
    tl.store(y + row * n + at, weights / total, at < n)


@real_bug("JustVugg/colibri/pull/1098", "reruns", needs_gpu=True)
def scratch_is_reused_without_a_barrier(fixed):
    """One warp stores its next value while another still reads the last."""

    def op(x):
        y, block = x.new_empty(x.shape), block_for(x.shape[1])
        scratch = x.new_empty(len(x), block, dtype=torch.float32)
        _softmax[(len(x),)](x.contiguous(), y, scratch, x.shape[1], fixed, block, num_warps=16)
        return y

    return Operator(
        op,
        lambda x: x.softmax(1),
        lambda m, n, dtype: dict(x=Input((m, n), dtype)),
        sizes=dict(m=8 if torch.cuda.is_available() else [2], n=1024),
        dtypes=[torch.float32],
    )
