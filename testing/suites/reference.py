"""Moves values between torch and numpy, and holds a result to a reference."""

import numpy as np
import torch

from devtest import TestCase, make_tensor


def to_numpy(tensor):
    """A copy that later writes to the tensor leave alone, with floats widened to double precision."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.is_floating_point() or tensor.is_complex():
        tensor = tensor.to(torch.cdouble if tensor.is_complex() else torch.double)
    return tensor.numpy().copy()


def to_torch(values, dtype, device="cpu"):
    """A contiguous tensor of the values, rounded to `dtype`."""
    return torch.from_numpy(np.array(values, order="C")).to(dtype).to(device)


def whole_numbers(shape, dtype, device, low=-3, high=4):
    """Values in [low, high). Their short sums and products are exact in any dtype and any order of evaluation."""
    return make_tensor(shape, dtype=torch.int64, device=device, low=low, high=high).to(dtype)


class ReferenceTestCase(TestCase):
    """Checks a result's values, shape, dtype and device at once. `expected` is whatever numpy takes for an array."""

    def assertClose(self, actual, expected, dtype, **tolerances):
        self.assertEqual(actual.device.type, self.device_type)
        self.assertEqual(actual.detach().cpu(), to_torch(expected, dtype), exact_dtype=True, **tolerances)

    def assertExact(self, actual, expected, dtype):
        self.assertClose(actual, expected, dtype, atol=0, rtol=0)
