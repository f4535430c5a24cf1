"""Inverses, pseudoinverses and negative powers."""

import numpy as np
import torch

from devtest import instantiate_device_type_tests, parametrize, run_tests
from testing.suites.linalg.matrices import (
    LAYOUTS,
    RECTANGLES,
    SQUARES_AND_MANY,
    LinalgTestCase,
    positive_definite,
    well_conditioned,
)
from testing.suites.naming import named
from testing.suites.reference import to_numpy


class TestInverse(LinalgTestCase):
    @parametrize("shape", SQUARES_AND_MANY)
    def test_inverse(self, device, dtype, shape):
        a = well_conditioned(shape, dtype, device)
        self.assertClose(torch.linalg.inv(a), np.linalg.inv(to_numpy(a)), dtype)

    @parametrize("lay_out", LAYOUTS)
    def test_inverse_non_contiguous(self, device, dtype, lay_out):
        a = well_conditioned((3, 4, 4), dtype, device)
        self.assertClose(torch.linalg.inv(lay_out(a)), np.linalg.inv(to_numpy(a)), dtype)

    def test_inverse_names_the_singular_matrix(self, device, dtype):
        a = well_conditioned((3, 4, 4), dtype, device)
        a[1, :, 2] = 0
        with self.assertRaisesRegex(torch.linalg.LinAlgError, "Batch element 1.*singular"):
            torch.linalg.inv(a)

    @parametrize("shape", [*RECTANGLES, *named(no_rows=(0, 3), empty_batch=(0, 3, 2))])
    def test_pseudoinverse(self, device, dtype, shape):
        a = well_conditioned(shape, dtype, device)
        self.assertClose(torch.pinverse(a), np.linalg.pinv(to_numpy(a)), dtype)

    @parametrize("shape", named(tall=(7, 4), batched_wide=(3, 4, 7)))
    def test_pseudoinverse_of_low_rank(self, device, dtype, shape):
        a = well_conditioned(shape, dtype, device, rank=2)
        self.assertClose(torch.linalg.pinv(a, rtol=1e-3), np.linalg.pinv(to_numpy(a), 1e-3), dtype)

    @parametrize("lay_out", LAYOUTS)
    def test_pseudoinverse_non_contiguous(self, device, dtype, lay_out):
        a = well_conditioned((3, 5, 4), dtype, device)
        self.assertClose(torch.linalg.pinv(lay_out(a)), np.linalg.pinv(to_numpy(a)), dtype)

    def test_pseudoinverse_hermitian(self, device, dtype):
        a = positive_definite((3, 5, 5), dtype, device)
        self.assertClose(torch.linalg.pinv(a, hermitian=True), np.linalg.inv(to_numpy(a)), dtype)

    @parametrize("power", [1, 2, 5])
    @parametrize("shape", named(single=(5, 5), batched=(2, 3, 4, 4)))
    def test_negative_power(self, device, dtype, shape, power):
        a = well_conditioned(shape, dtype, device)
        self.assertClose(torch.linalg.matrix_power(a, -power), np.linalg.matrix_power(to_numpy(a), -power), dtype)


instantiate_device_type_tests(TestInverse, globals())

if __name__ == "__main__":
    run_tests()
