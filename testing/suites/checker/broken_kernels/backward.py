"""Backward passes that refuse or misread their gradient, or overwrite what is not theirs."""

import torch

from devtest import Bug, Input
from testing.suites.checker.broken_kernels.registry import X_WITH_GRAD, differentiable, raw, squared, twins


@twins(Bug.EXCEPTION, squared, X_WITH_GRAD)
def refuses_a_strided_gradient(broken):
    def backward(grad, x):
        if broken and not grad.is_contiguous():
            raise ValueError("the gradient must be contiguous")
        return 2 * x * grad

    return differentiable(squared, backward)


@twins(Bug.EXCEPTION, squared, X_WITH_GRAD)
def refuses_an_input_that_its_forward_took(broken):
    return differentiable(squared, lambda grad, x: 2 * (x.view(-1) if broken else x.flatten()).view(x.shape) * grad)


@twins(Bug.IGNORED_STRIDES, squared, X_WITH_GRAD)
def takes_a_stride_of_zero_for_a_small_one(broken):
    def backward(grad, x):
        is_dense = grad.is_contiguous() or (broken and max(grad.stride()) <= 1)
        return 2 * x * (raw(grad).view(x.shape) if is_dense else grad)

    return differentiable(squared, backward)


@twins(Bug.CHANGED_INPUT, squared, Input((33, 25), requires_grad=True, overwritten_in="backward"))
def overwrites_its_input_before_the_backward(broken):
    def forward(x):
        out = x * x
        x.data.mul_(2 if broken else 1)
        return out

    return differentiable(forward, lambda grad, x: x.data.mul_(grad if broken else 2 * grad))


@twins(Bug.CHANGED_INPUT, torch.exp, Input((33, 25), requires_grad=True, low=-3, high=3))
def stores_the_gradient_in_its_result(broken):
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            out = x.exp()
            ctx.out = out.data
            return out

        @staticmethod
        def backward(ctx, grad):
            return ctx.out.mul_(grad) if broken else ctx.out * grad

    return Exp.apply


@twins(Bug.STALE_STATE, torch.sin, X_WITH_GRAD)
def saves_for_the_backward_outside_ctx(broken):
    kept = {}

    def forward(x):
        kept["slope"] = x.cos()
        return x.sin()

    return differentiable(forward, lambda grad, x: grad * (kept["slope"] if broken else x.cos()))


@twins(Bug.WRONG_RESULT, lambda x: 2 * x + 1, X_WITH_GRAD)
def drops_the_bias_for_inference(broken):
    return lambda x: 2 * x if broken and not x.requires_grad else 2 * x + 1
