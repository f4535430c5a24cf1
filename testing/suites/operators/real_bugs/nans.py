"""A NaN that is dropped, or that becomes a bad index."""

import torch

from devtest import Input, Operator
from testing.suites.operators.real_bugs.registry import real_bug


@real_bug("tile-ai/tilelang/issues/3024", "nan")
def clamp_drops_nan(fixed):
    """fmaxf returns its other operand, so a NaN becomes the lower bound."""
    return Operator(
        lambda x: x.clamp(-2, 2) if fixed else x.fmax(x.new_tensor(-2)).fmin(x.new_tensor(2)),
        lambda x: x.clamp(-2, 2),
        lambda m, n, dtype: dict(x=Input((m, n), dtype)),
        sizes=dict(m=16, n=256),
        dtypes=[torch.float32],
    )


def declare_top_two(pick):
    """The places of each row's two greatest values, the first of equals first. `pick` finds one of them."""

    def op(x):
        if x.shape[1] < 2:
            raise ValueError("there are fewer than two to choose from")
        first = pick(x)
        return torch.cat([first, pick(x.scatter(1, first.clamp(0, x.shape[1] - 1), -torch.inf))], 1).int()

    return Operator(
        op,
        lambda x: x.argsort(dim=1, descending=True, stable=True)[:, :2].int(),
        lambda tokens, experts, dtype: dict(x=Input((tokens, experts), dtype)),
        sizes=dict(tokens=16, experts=64),
        dtypes=[torch.float32],
    )


@real_bug("vllm-project/vllm/pull/39391", "nan")
def nan_row_picks_one_expert_twice(fixed):
    """No comparison with a NaN is true, so each pass ends where it began, at expert 0."""
    return declare_top_two(
        lambda x: torch.where(x.isnan(), torch.finfo(x.dtype).min if fixed else -torch.inf, x).argmax(1, keepdim=True)
    )


@real_bug("vllm-project/vllm/issues/49896", "nan")
def nan_bits_come_out_as_an_index(fixed):
    """In a row of NaN no candidate is stored, and what shared memory held is returned."""

    def pick(x):
        best = x.argmax(1, keepdim=True)
        return best if fixed else best.masked_fill(x.gather(1, best).isnan(), 0x7FC00000)

    return declare_top_two(pick)
