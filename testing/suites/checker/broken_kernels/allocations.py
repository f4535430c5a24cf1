"""Kernels that misuse memory that they allocate themselves, or memory that holds nothing of theirs."""

import torch
import torch.nn.functional as F

from devtest import Bug, InOut, Input, Output
from testing.suites.checker.broken_kernels.registry import (
    X_WITH_GRAD,
    X,
    differentiable,
    doubled,
    pointer,
    raw,
    row_sums,
    squared,
    twins,
)


def store(values, broken, allocate=torch.empty):
    """In vectors of four."""
    out = allocate(values.shape, dtype=values.dtype, device=values.device)
    flat = F.pad(values.flatten(), (0, -values.numel() % 4 if broken else 0))
    pointer(out, len(flat)).copy_(flat)
    return out


@twins(Bug.OUT_OF_BOUNDS_WRITE, doubled, X)
def overruns_its_result(broken):
    return lambda x: store(2 * x, broken)


@twins(Bug.OUT_OF_BOUNDS_WRITE, row_sums, X)
def overruns_a_temporary_of_zeros(broken):
    return lambda x: store(x, broken, torch.zeros).sum(1)


@twins(Bug.OUT_OF_BOUNDS_WRITE, doubled, X)
def overruns_a_tensor_that_it_computed(broken):
    def op(x):
        out = x + x
        # With no band, the write would spoil the heap of the process that runs these tests.
        if broken and not out.untyped_storage().resizable():
            pointer(out, 1, out.numel()).zero_()
        return out

    return op


@torch.library.custom_op("gallery::double", mutates_args=())
def _double(x: torch.Tensor, broken: bool) -> torch.Tensor:
    return store(2 * x, broken)


@twins(Bug.OUT_OF_BOUNDS_WRITE, doubled, X)
def overruns_inside_a_custom_op(broken):
    return lambda x: _double(x, broken)


@twins(Bug.OUT_OF_BOUNDS_WRITE, squared, X_WITH_GRAD)
def overruns_its_gradient(broken):
    return differentiable(squared, lambda grad, x: store(2 * x * grad, broken))


@twins(Bug.OUT_OF_BOUNDS_WRITE, doubled, X)
def adds_before_a_clone(broken):
    def op(x):
        out = x.clone(memory_format=torch.contiguous_format).mul_(2)
        if broken:
            pointer(out, 1, start=-1).add_(1)
        return out

    return op


@twins(Bug.OUT_OF_BOUNDS_WRITE, lambda x: x.float(), Input(1001, torch.half))
def copies_one_too_many_between_its_own_tensors(broken):
    def op(x):
        wide, out, count = x.float().contiguous(), x.new_empty(1001, dtype=torch.float), 1002 if broken else 1001
        pointer(out, count).copy_(pointer(wide, count))
        return out

    return op


@twins(Bug.OUT_OF_BOUNDS_READ, lambda x: x.float().sum(), Input(1001, torch.half))
def reads_past_a_converted_copy(broken):
    def op(x):
        wide, count = x.float().contiguous(), 1024 if broken else 1001
        return (pointer(wide, count) * (torch.arange(count, device=x.device) < 1001)).sum()

    return op


@twins(Bug.UNWRITTEN_OUTPUT, doubled, X)
def returns_a_copy_of_unwritten_memory(broken):
    def op(x):
        partial, rows = torch.empty_like(x), 32 if broken else 33
        partial[:rows] = x[:rows]
        return 2 * partial

    return op


@twins(Bug.UNWRITTEN_OUTPUT, lambda ids: F.one_hot(ids, 9).sum(0), Input(50, torch.long, low=0, high=9))
def counts_into_empty_memory(broken):
    return lambda ids: (ids.new_empty if broken else ids.new_zeros)(9).index_add_(0, ids, torch.ones_like(ids))


def _scaled(x, scales):
    return x.float() * (scales.float() - 127).exp2()[:, None]


@twins(
    Bug.OUT_OF_BOUNDS_READ,
    lambda x, scales: _scaled(x, scales).sum(0),
    Input((5, 32), low=-6, high=6),
    Input(5, torch.uint8, low=124, high=130, layouts="contiguous"),
)
def reads_an_mx_scale_for_padding_of_zeros(broken):
    def op(x, scales):
        count = 8 if broken else 5
        factors = raw(scales, count).view(torch.float8_e8m0fnu).float()
        return (F.pad(x, (0, 0, 0, count - 5)) * factors[:, None]).sum(0)

    return op


@twins(Bug.UNWRITTEN_OUTPUT, row_sums, X)
def leaves_the_padding_of_its_mx_scales_unwritten(broken):
    def op(x):
        scales = (x.new_empty if broken else x.new_zeros)(32, dtype=torch.uint8)
        scales[:25] = 127
        return (F.pad(x, (0, 7)) * scales.view(torch.float8_e8m0fnu).float()).sum(1)

    return op


_USED = torch.arange(25) < torch.arange(1, 34)[:, None]


@twins(Bug.UNDEFINED_READ, lambda x: (x * _USED).sum(1), Input((33, 25), defined=_USED, requires_grad=True))
def masks_padding_by_multiplying(broken):
    return lambda x: (x * _USED.to(x.device) if broken else x.where(_USED.to(x.device), 0)).sum(1)


def _append(cache, new):
    cache[3] = new
    return cache, cache[:4].sum(0)


@twins(Bug.WRONG_RESULT, _append, InOut((8, 25), defined=(torch.arange(8) < 3)[:, None]), Input(25))
def writes_to_an_unused_page_of_its_cache(broken):
    def op(cache, new):
        cache[3 : 5 if broken else 4] = new
        return cache[:4].sum(0)

    return op


@twins(Bug.WRONG_IN_PLACE, lambda x: x.flip(1), X, Output((33, 25), may_alias="x"))
def reads_what_it_has_overwritten_in_place(broken):
    def op(x, out):
        x = x if broken else x.clone()
        out[:, :12] = x[:, 13:].flip(1)
        out[:, 12:] = x[:, :13].flip(1)

    return op
