"""Gumbel softmax: the shape of a draw, its distribution and the straight-through gradient."""

import numpy as np
import torch
import torch.nn.functional as F

from devtest import (
    dtypes,
    dtypesIfCUDA,
    freeze_rng_state,
    instantiate_device_type_tests,
    make_tensor,
    parametrize,
    run_tests,
)
from testing.suites.frequencies import frequency_tolerance
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase, to_numpy, to_torch

# On the CPU, noise drawn in half underflows to zero about once in 3e7 values, which makes the sample NaN.
CPU_DTYPES = (torch.bfloat16, torch.float, torch.double)
CUDA_DTYPES = (torch.half, *CPU_DTYPES)
SHAPES = named(
    vector=((5,), 0),
    vector_from_end=((5,), -1),
    matrix=((5, 4), 1),
    middle_dim=((5, 4, 3), 1),
    last_dim=((5, 4, 3), -1),
)


def softmax(logits):
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


class TestGumbelSoftmax(ReferenceTestCase):
    @parametrize("shape,dim", SHAPES)
    @dtypesIfCUDA(*CUDA_DTYPES)
    @dtypes(*CPU_DTYPES)
    def test_soft_draw_is_a_distribution(self, device, dtype, shape, dim):
        draw = F.gumbel_softmax(make_tensor(shape, dtype=dtype, device=device), dim=dim)
        self.assertEqual((draw.shape, draw.dtype), (shape, dtype))
        self.assertGreaterEqual(to_numpy(draw).min(), 0)
        self.assertLess(np.abs(to_numpy(draw).sum(dim) - 1).max(), 8 * torch.finfo(dtype).eps)

    @parametrize("shape,dim", SHAPES)
    @dtypesIfCUDA(*CUDA_DTYPES)
    @dtypes(*CPU_DTYPES)
    def test_hard_draw_is_one_hot_at_the_soft_peak(self, device, dtype, shape, dim):
        logits = make_tensor(shape, dtype=dtype, device=device, low=-1, high=1)
        with freeze_rng_state():
            soft = to_numpy(F.gumbel_softmax(logits, dim=dim))
        one_hot = np.zeros(shape)
        np.put_along_axis(one_hot, soft.argmax(dim, keepdims=True), 1, dim)
        hard = F.gumbel_softmax(logits, hard=True, dim=dim)
        self.assertClose(hard, one_hot, dtype, atol=torch.finfo(dtype).eps, rtol=0)

    @parametrize("tau", [0.5, 2.0])
    @dtypesIfCUDA(*CUDA_DTYPES)
    @dtypes(*CPU_DTYPES)
    def test_hard_draws_follow_the_softmax(self, device, dtype, tau):
        draws = 40_000
        logits = to_torch([0.2, 0.8, -0.5], dtype, device)
        choices = to_numpy(F.gumbel_softmax(logits.expand(draws, 3), tau=tau, hard=True)).argmax(1)
        # Rounding makes ties, and a tie goes to the first class.
        atol = frequency_tolerance(draws, 3) + 2 * torch.finfo(dtype).eps
        self.assertEqual(np.bincount(choices, minlength=3) / draws, softmax(to_numpy(logits)), atol=atol, rtol=0)

    @parametrize("tau", [0.5, 1.0, 4.0])
    @dtypes(torch.float, torch.double)
    def test_logits_and_temperature_reshape_the_same_noise(self, device, dtype, tau):
        logits = make_tensor((6, 5), dtype=dtype, device=device, low=-2, high=2)
        with freeze_rng_state():
            noise = np.log(to_numpy(F.gumbel_softmax(torch.zeros_like(logits))))
        self.assertClose(F.gumbel_softmax(logits, tau=tau), softmax((to_numpy(logits) + noise) / tau), dtype)

    @parametrize("hard", [False, True])
    @parametrize("tau", [0.5, 1.0])
    @dtypesIfCUDA(*CUDA_DTYPES)
    @dtypes(*CPU_DTYPES)
    def test_gradient_is_the_soft_draws(self, device, dtype, tau, hard):
        logits = make_tensor((10, 10), dtype=dtype, device=device, low=-1, high=1, requires_grad=True)
        # A draw sums to one, so a constant upstream gradient would give zeros whatever the backward pass did.
        upstream = make_tensor((10, 10), dtype=dtype, device=device, low=-1, high=1)
        with freeze_rng_state():
            soft = to_numpy(F.gumbel_softmax(logits, tau=tau))
        F.gumbel_softmax(logits, tau=tau, hard=hard).backward(upstream)
        weighted = to_numpy(upstream) * soft
        expected = (weighted - soft * weighted.sum(-1, keepdims=True)) / tau
        self.assertClose(logits.grad, expected, dtype, atol=8 * torch.finfo(dtype).eps / tau, rtol=0)


instantiate_device_type_tests(TestGumbelSoftmax, globals())

if __name__ == "__main__":
    run_tests()
