"""Kernels that keep state, or get the shape, the formula or the gradient wrong."""

import itertools

import torch

from devtest import Bug, InOut, Input
from testing.suites.checker.broken_kernels.registry import (
    broken,
    doubled,
    matmul,
    raw,
    row_sums,
)

# State


@broken(Bug.STALE_STATE, matmul, a=Input((9, 7)), b=Input((7, 5)), factory=True)
def caches_weights_by_address():
    packed = {}
    return lambda a, b: a @ packed.setdefault(b.data_ptr(), b.clone())


@broken(Bug.STALE_STATE, row_sums, x=Input((33, 25)), factory=True)
def never_resets_its_accumulator():
    totals = {}
    return lambda x: totals.setdefault("sum", x.new_zeros(33)).add_(x.sum(1)).clone()


@broken(Bug.STALE_STATE, doubled, x=Input((33, 25)), factory=True)
def goes_wrong_after_ten_calls():
    calls = itertools.count()
    return lambda x: 2 * x + (next(calls) >= 10)


@broken(Bug.STALE_STATE, doubled, x=Input((33, 25)), factory=True)
def returns_the_same_buffer_each_time():
    kept = {}
    return lambda x: torch.mul(x, 2, out=kept.setdefault("out", x.new_empty(33, 25)))


@broken(Bug.NONDETERMINISM, row_sums, x=Input((33, 200)), deterministic=True, factory=True)
def sums_in_another_order_each_time():
    calls = itertools.count()
    return lambda x: x.roll(next(calls), 1).sum(1)


# The rest


@broken(Bug.WRONG_RESULT, lambda x, y: y + 2 * x, x=Input((99,)), y=InOut((99,)))
def overwrites_what_it_should_add_to(x, y):
    y.copy_(2 * x)


@broken(Bug.WRONG_SHAPE, row_sums, x=Input((33, 25)))
def keeps_the_reduced_axis(x):
    return x.sum(1, keepdim=True)


def with_backward(backward):
    """x * x, with the given backward pass."""

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return backward(*ctx.saved_tensors, grad)

    return lambda x: Square.apply(x)


SQUARE = {"reference": lambda x: x * x, "x": Input((33, 25), requires_grad=True), "factory": True}


@broken(Bug.WRONG_GRADIENT, **SQUARE)
def ignores_the_upstream_gradient():
    return with_backward(lambda x, grad: 2 * x)


@broken(Bug.IGNORED_STRIDES, **SQUARE)
def assumes_a_contiguous_upstream_gradient():
    return with_backward(lambda x, grad: 2 * x * raw(grad).view(x.shape))


@broken(Bug.CHANGED_INPUT, **SQUARE)
def overwrites_the_upstream_gradient():
    return with_backward(lambda x, grad: grad.mul_(2 * x))
