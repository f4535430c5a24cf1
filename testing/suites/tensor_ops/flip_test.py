"""Flips and quarter turns."""

import numpy as np
import torch

from devtest import dtypes, instantiate_device_type_tests, make_non_contiguous, make_tensor, parametrize, run_tests
from testing.suites.dtype_sets import EVERY_DTYPE, EVERY_WIDTH
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase, to_numpy


class TestFlip(ReferenceTestCase):
    @parametrize("dims", named(none=(), first=(0,), middle=(1,), last=(-1,), unordered=(2, 0), all=(0, 1, 2)))
    @dtypes(*EVERY_DTYPE)
    def test_flip(self, device, dtype, dims):
        x = make_tensor((3, 4, 35), dtype=dtype, device=device)
        self.assertExact(x.flip(dims), np.flip(to_numpy(x), dims), dtype)

    @parametrize(
        "restride",
        named(
            transposed=lambda x: x.mT,
            with_gaps=make_non_contiguous,
            expanded=lambda x: x[:1].expand(3, 5),
            empty=lambda x: x[:0],
        ),
    )
    @parametrize("dim", [0, 1])
    @dtypes(*EVERY_WIDTH)
    def test_flip_non_contiguous(self, device, dtype, dim, restride):
        x = restride(make_tensor((4, 5), dtype=dtype, device=device))
        self.assertExact(x.flip(dim), np.flip(to_numpy(x), dim), dtype)

    @parametrize("turns", range(-2, 6))
    @parametrize("dims", named(leading=(0, 1), reversed=(1, 0), trailing=(1, -1)))
    @dtypes(*EVERY_WIDTH)
    def test_rot90(self, device, dtype, dims, turns):
        x = make_tensor((2, 3, 4), dtype=dtype, device=device)
        self.assertExact(x.rot90(turns, dims), np.rot90(to_numpy(x), turns, dims), dtype)

    @parametrize(
        "call,message",
        named(
            flip_twice=(lambda x: x.flip(0, -3), "multiple times"),
            flip_out_of_range=(lambda x: x.flip(3), "out of range"),
            rot90_same_dims=(lambda x: x.rot90(1, (1, 1)), "different"),
            rot90_three_dims=(lambda x: x.rot90(1, (0, 1, 2)), "rotation dims == 2"),
            rot90_out_of_range=(lambda x: x.rot90(1, (0, 4)), "out of range"),
        ),
    )
    def test_refuses(self, device, call, message):
        with self.assertRaisesRegex((RuntimeError, IndexError), message):
            call(torch.ones(2, 3, 4, device=device))


instantiate_device_type_tests(TestFlip, globals())

if __name__ == "__main__":
    run_tests()
