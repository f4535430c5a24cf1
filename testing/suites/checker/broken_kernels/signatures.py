"""Operators that take lists, plain tensors or parameters, and get one of those wrong."""

import torch
import torch.nn.functional as F

from devtest import Bug, InOut, Input
from testing.suites.checker.broken_kernels.registry import X_WITH_GRAD, X, differentiable, twins


@twins(
    Bug.WRONG_RESULT,
    lambda xs, steps: [x - step for x, step in zip(xs, steps, strict=True)],
    [InOut(9), InOut(70)],
    (Input(9), Input(70)),
)
def skips_the_last_of_a_list(broken):
    count = 1 if broken else 2
    return lambda xs, steps: torch._foreach_sub_(xs[:count], steps[:count])


@twins(Bug.WRONG_RESULT, lambda x, total: total.add_(2 * x), X, torch.zeros(33, 25))
def adds_wrongly_to_a_plain_tensor(broken):
    return lambda x, total: total.add_(x, alpha=3 if broken else 2)


@twins(Bug.CHANGED_INPUT, lambda x, bias: x + bias, X, torch.ones(33, 25))
def changes_a_plain_tensor(broken):
    return lambda x, bias: (bias if broken else bias.clone()).add_(x)


def _normalized(x):
    return F.rms_norm(x, x.shape[-1:], eps=1e-5)


class _Norm(torch.nn.Module):
    def __init__(self, backward):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(25))
        self.multiply = differentiable(torch.mul, backward)

    def forward(self, x):
        return self.multiply(_normalized(x), self.scale)


@twins(Bug.WRONG_GRADIENT, torch.nn.RMSNorm(25, 1e-5), X)
def averages_the_gradient_of_its_weight(broken):
    return _Norm(lambda grad, x, scale: (None, (grad * x).mean(0) if broken else (grad * x).sum(0)))


@twins(Bug.WRONG_GRADIENT, torch.nn.RMSNorm(25, 1e-5), X_WITH_GRAD)
def leaves_a_weight_of_ones_out_of_a_gradient(broken):
    return _Norm(lambda grad, x, scale: (grad if broken else grad * scale, (grad * x).sum(0)))


@twins(Bug.LOST_PRECISION, torch.nn.BatchNorm1d(25, affine=False), X)
def keeps_the_biased_variance(broken):
    class BatchNorm(torch.nn.BatchNorm1d):
        def forward(self, x):
            variance = x.var(0, correction=0 if broken else 1)
            self.running_var = self.running_var.lerp(variance, 0.1)
            self.running_mean.lerp_(x.mean(0), 0.1)
            self.num_batches_tracked += 1
            return F.batch_norm(x, None, None, training=True)

    return BatchNorm(25, affine=False)
