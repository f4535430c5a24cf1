"""Concatenation, above all of empty tensors."""

import numpy as np
import torch

from devtest import dtypes, instantiate_device_type_tests, make_tensor, parametrize, run_tests
from testing.suites.dtype_sets import EVERY_DTYPE, EVERY_WIDTH
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase, to_numpy


class TestCat(ReferenceTestCase):
    @parametrize("lengths", named(filled=(3, 1, 4), one_empty=(3, 0, 4), first_empty=(0, 2), all_empty=(0, 0)))
    @parametrize("dim", named(first=0, middle=1, last=-1))
    @dtypes(*EVERY_WIDTH)
    def test_joins(self, device, dtype, dim, lengths):
        parts = [make_tensor((n, 2, 5), dtype=dtype, device=device).movedim(0, dim).contiguous() for n in lengths]
        self.assertExact(torch.cat(parts, dim), np.concatenate([to_numpy(part) for part in parts], dim), dtype)

    @parametrize("count", [2, 200])  # CUDA needs more than one launch for 200.
    @parametrize("noncontiguous", [False, True])
    @dtypes(*EVERY_DTYPE)
    def test_many_inputs(self, device, dtype, noncontiguous, count):
        whole = make_tensor((3, 2 * count), dtype=dtype, device=device)
        parts = [part if noncontiguous else part.contiguous() for part in whole.split(2, 1)]
        self.assertExact(torch.cat(parts, 1), to_numpy(whole), dtype)

    @parametrize("position", [0, 1, 2])
    @dtypes(*EVERY_WIDTH)
    def test_empty_vector_joins_any_shape(self, device, dtype, position):
        parts = [make_tensor((4, 3, 2), dtype=dtype, device=device) for _ in range(2)]
        expected = np.concatenate([to_numpy(part) for part in parts], 1)
        parts.insert(position, parts[0].new_empty(0))
        self.assertExact(torch.cat(parts, 1), expected, dtype)

    def test_empty_vectors_alone(self, device):
        self.assertExact(torch.cat([torch.empty(0, device=device)] * 2, 1), [], torch.float)

    @parametrize(
        "shapes,message",
        named(
            nothing=([], "non-empty list"),
            scalars=([(), ()], "zero-dimensional"),
            other_size=([(2, 3), (2, 4)], "must match"),
            empty_of_other_size=([(2, 3), (0, 4)], "must match"),
            empty_of_other_rank=([(2, 3), (0, 3, 1)], "same number of dimensions"),
        ),
    )
    def test_refuses(self, device, shapes, message):
        with self.assertRaisesRegex((RuntimeError, ValueError), message):
            torch.cat([torch.ones(shape, device=device) for shape in shapes])


instantiate_device_type_tests(TestCat, globals())

if __name__ == "__main__":
    run_tests()
