"""With its default settings, the checker raises no false alarm."""

import dataclasses

import numpy as np
import torch
import torch.nn.functional as F

from devtest import Checker, Input, TestCase, dtypes, instantiate_device_type_tests, parametrize, run_tests, slowTest
from testing.suites.checker.torch_bugs import CUDA_WORKAROUNDS
from testing.suites.checker.torch_operators import OPERATORS
from testing.suites.checker.user_kernels import USER_KERNELS

FLOATS = dtypes(torch.float32, torch.half, torch.bfloat16)
MANY_SEEDS = range(30)


def in_sequence(x):
    """Sums the last axis in float32, one term after another."""
    sums = np.add.accumulate(x.float().cpu().numpy(), axis=-1)[..., -1]
    return torch.tensor(sums, device=x.device)


ORDERS = {
    "sequential": in_sequence,
    "backwards": lambda x: in_sequence(x.flip(-1)),
    "ascending": lambda x: in_sequence(x.sort().values),
    "largest_first": lambda x: in_sequence(x.gather(-1, x.abs().argsort(descending=True))),
    "lanes": lambda x: in_sequence(in_sequence(x.unflatten(-1, (-1, 8)).mT)),
}


def naive_softmax(x):
    weights = (x.float() - x.amax(-1, keepdim=True)).exp()
    return (weights / in_sequence(weights)[:, None]).to(x.dtype)


def naive_layer_norm(x):
    centred = x.float() - in_sequence(x)[:, None] / x.shape[1]
    return (centred * (in_sequence(centred.square())[:, None] / x.shape[1] + 1e-5).rsqrt()).to(x.dtype)


# Each is correct, but rounds otherwise than its reference does.
REWRITTEN = {
    "tanh_by_sigmoid": (lambda x: (2 * (2 * x.float()).sigmoid() - 1).to(x.dtype), torch.tanh),
    "gelu_step_by_step": (lambda x: 0.5 * x * (1 + (x * 0.5**0.5).erf()), F.gelu),
    "silu_step_by_step": (lambda x: x * x.sigmoid(), F.silu),
    "times_a_rounded_third": (lambda x: x * x.new_tensor(1 / 3), lambda x: x / 3),
    "times_a_rounded_decimal": (lambda x: x * x.new_tensor(0.3), lambda x: x * 3 / 10),
    "softmax_in_sequence": (naive_softmax, lambda x: x.softmax(-1)),
    "layer_norm_in_sequence": (naive_layer_norm, lambda x: F.layer_norm(x, x.shape[1:])),
}


def textbook_layer_norm(x):
    return (x - x.mean(1, keepdim=True)) * (x.var(1, correction=0, keepdim=True) + 1e-5).rsqrt()


# On rows of one or two values their gradients are little but the noise of a cancellation.
NORMALIZING = {
    "layer_norm": (lambda x: F.layer_norm(x, x.shape[1:]), textbook_layer_norm),
    "group_norm": (lambda x: F.group_norm(x[:, None], 1)[:, 0], textbook_layer_norm),
    "normalize": (F.normalize, F.normalize),
    "softmax": (lambda x: x.softmax(1), lambda x: (x - x.logsumexp(1, keepdim=True)).exp()),
}


def check_tiny_widths(name, device, dtype, seed=None):
    op, reference = NORMALIZING[name]
    for width in (1, 2, 3):
        Checker(lambda x: op(x), lambda x: reference(x), device, seed=seed).check(
            x=Input((4, width), dtype, requires_grad=True)
        )


def check_operator(name, device, dtype, seed=None):
    op = operator = OPERATORS[name]
    if torch.device(device).type == "cuda" and name in CUDA_WORKAROUNDS:
        op = dataclasses.replace(operator, function=CUDA_WORKAROUNDS[name](operator.function))
    return Checker(op, operator, device, seed=seed).check(**operator.arguments(dtype))


class TestCorrectKernels(TestCase):
    @FLOATS
    @parametrize("name", OPERATORS, name_fn=str)
    def test_torch_operator(self, device, dtype, name):
        self.assertEmpty(check_operator(name, device, dtype).refusals)

    @slowTest
    @FLOATS
    @parametrize("name", OPERATORS, name_fn=str)
    def test_torch_operator_over_many_seeds(self, device, dtype, name):
        for seed in MANY_SEEDS:
            check_operator(name, device, dtype, seed)

    @FLOATS
    @parametrize("name", USER_KERNELS, name_fn=str)
    def test_user_kernel(self, device, dtype, name):
        self.assertEmpty(USER_KERNELS[name](device, dtype).refusals)

    @slowTest
    @FLOATS
    @parametrize("name", USER_KERNELS, name_fn=str)
    def test_user_kernel_over_many_seeds(self, device, dtype, name):
        for seed in MANY_SEEDS:
            USER_KERNELS[name](device, dtype, seed)

    @FLOATS
    @parametrize("name", NORMALIZING, name_fn=str)
    def test_tiny_widths(self, device, dtype, name):
        check_tiny_widths(name, device, dtype)

    @slowTest
    @FLOATS
    @parametrize("name", NORMALIZING, name_fn=str)
    def test_tiny_widths_over_many_seeds(self, device, dtype, name):
        for seed in MANY_SEEDS:
            check_tiny_widths(name, device, dtype, seed)

    @FLOATS
    @parametrize("name", REWRITTEN, name_fn=str)
    def test_rewritten(self, device, dtype, name):
        op, reference = REWRITTEN[name]
        Checker(lambda x: op(x), lambda x: reference(x), device).check(x=Input((3, 4096), dtype))

    @parametrize("order", ORDERS, name_fn=str)
    @parametrize("values", ["mixed", "positive", "equal"], name_fn=str)
    def test_any_order_of_summation(self, device, order, values):
        options = {"mixed": {}, "positive": {"low": 0, "high": 1}, "equal": {"dist": 0.1}}[values]
        x = Input((1, 100_000), layouts=["contiguous"], **options)
        Checker(lambda x: ORDERS[order](x), lambda x: x.sum(-1), device).check(x=x)


instantiate_device_type_tests(TestCorrectKernels, globals())

if __name__ == "__main__":
    run_tests()
