"""The Cholesky factorization, and solving and inverting with its factor."""

import numpy as np
import torch

from devtest import instantiate_device_type_tests, parametrize, run_tests
from testing.suites.linalg.matrices import (
    LAYOUTS,
    SQUARES,
    SQUARES_AND_MANY,
    SYSTEMS,
    LinalgTestCase,
    cholesky_factor,
    gaussian,
    positive_definite,
)
from testing.suites.reference import to_numpy


class TestCholesky(LinalgTestCase):
    @parametrize("upper", [False, True])
    @parametrize("shape", SQUARES_AND_MANY)
    def test_factor(self, device, dtype, shape, upper):
        a = positive_definite(shape, dtype, device)
        self.assertClose(torch.linalg.cholesky(a, upper=upper), to_numpy(cholesky_factor(a, upper)), dtype)

    @parametrize("upper", [False, True])
    @parametrize("lay_out", LAYOUTS)
    def test_factor_non_contiguous(self, device, dtype, lay_out, upper):
        a = positive_definite((3, 4, 4), dtype, device)
        self.assertClose(torch.linalg.cholesky(lay_out(a), upper=upper), to_numpy(cholesky_factor(a, upper)), dtype)

    def test_factor_names_the_minor_that_is_not_positive(self, device, dtype):
        a = positive_definite((3, 4, 4), dtype, device)
        a[1, 2, 2] = -1
        self.assertExact(torch.linalg.cholesky_ex(a).info, [0, 3, 0], torch.int32)
        with self.assertRaisesRegex(torch.linalg.LinAlgError, "not positive-definite"):
            torch.linalg.cholesky(a)

    @parametrize("upper", [False, True])
    @parametrize("a_shape,b_shape", SYSTEMS)
    def test_solve(self, device, dtype, a_shape, b_shape, upper):
        a, b = positive_definite(a_shape, dtype, device), gaussian(b_shape, dtype, device)
        self.assertSolves(torch.cholesky_solve(b, cholesky_factor(a, upper), upper=upper), a, b)

    @parametrize("upper", [False, True])
    @parametrize("lay_out", LAYOUTS)
    def test_solve_non_contiguous(self, device, dtype, lay_out, upper):
        a, b = positive_definite((3, 4, 4), dtype, device), gaussian((3, 4, 2), dtype, device)
        self.assertSolves(torch.cholesky_solve(lay_out(b), lay_out(cholesky_factor(a, upper)), upper=upper), a, b)

    @parametrize("upper", [False, True])
    @parametrize("shape", SQUARES)
    def test_inverse(self, device, dtype, shape, upper):
        a = positive_definite(shape, dtype, device)
        inverse = torch.cholesky_inverse(cholesky_factor(a, upper), upper=upper)
        self.assertClose(inverse, np.linalg.inv(to_numpy(a)), dtype)

    @parametrize("lay_out", LAYOUTS)
    def test_inverse_non_contiguous(self, device, dtype, lay_out):
        a = positive_definite((3, 4, 4), dtype, device)
        inverse = torch.cholesky_inverse(lay_out(cholesky_factor(a, upper=False)))
        self.assertClose(inverse, np.linalg.inv(to_numpy(a)), dtype)


instantiate_device_type_tests(TestCholesky, globals())

if __name__ == "__main__":
    run_tests()
