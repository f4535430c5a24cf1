"""Clamping between numbers and between tensors."""

import numpy as np
import torch

from devtest import dtypes, instantiate_device_type_tests, make_tensor, parametrize, run_tests
from testing.suites.dtype_sets import FLOATS, REALS
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase, to_numpy, to_torch

BOUNDS = named(both=(2, 5), low=(2, None), high=(None, 5), equal=(3, 3), crossed=(5, 2))


class TestClamp(ReferenceTestCase):
    @parametrize("low,high", BOUNDS)
    @dtypes(*REALS)
    def test_numbers(self, device, dtype, low, high):
        x = make_tensor((3, 67), dtype=dtype, device=device)
        expected, out = np.clip(to_numpy(x), low, high), torch.zeros_like(x)
        self.assertExact(x.clamp(low, high), expected, dtype)
        torch.clamp(x, low, high, out=out)
        self.assertExact(out, expected, dtype)
        x.clamp_(low, high)
        self.assertExact(x, expected, dtype)

    @parametrize("noncontiguous", [False, True])
    @dtypes(*REALS)
    def test_broadcast_tensors(self, device, dtype, noncontiguous):
        x, low, high = (
            make_tensor(shape, dtype=dtype, device=device, noncontiguous=noncontiguous)
            for shape in [(3, 67), (67,), (3, 1)]
        )
        self.assertExact(x.clamp(low, high), np.minimum(np.maximum(to_numpy(x), to_numpy(low)), to_numpy(high)), dtype)

    @parametrize("low,high", BOUNDS)
    @dtypes(*FLOATS)
    def test_keeps_nan_and_bounds_infinity(self, device, dtype, low, high):
        # Long enough to reach both the vectorized loop and its scalar tail.
        values = np.tile([np.nan, np.inf, -np.inf], 45)
        self.assertExact(to_torch(values, dtype, device).clamp(low, high), np.clip(values, low, high), dtype)

    def test_needs_a_bound(self, device):
        with self.assertRaisesRegex(RuntimeError, "At least one of 'min' or 'max'"):
            torch.ones(3, device=device).clamp()


instantiate_device_type_tests(TestClamp, globals())

if __name__ == "__main__":
    run_tests()
