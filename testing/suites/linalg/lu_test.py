"""The LU factorization, its packed form, and solving with it."""

import numpy as np
import torch

from devtest import instantiate_device_type_tests, onlyCUDA, parametrize, run_tests
from testing.suites.linalg.matrices import (
    LAYOUTS,
    RECTANGLES,
    SYSTEMS,
    LinalgTestCase,
    gaussian,
    positive_definite,
    well_conditioned,
)
from testing.suites.naming import named
from testing.suites.reference import to_numpy


class TestLu(LinalgTestCase):
    def assertFactors(self, a, permutation, lower, upper):
        self.assertExact(lower, np.tril(to_numpy(lower), -1) + np.eye(*lower.shape[-2:]), a.dtype)
        self.assertExact(upper, np.triu(to_numpy(upper)), a.dtype)
        self.assertClose(a, permutation @ to_numpy(lower) @ to_numpy(upper), a.dtype)

    @parametrize(
        "factor", named(direct=torch.linalg.lu, unpacked=lambda a: torch.lu_unpack(*torch.linalg.lu_factor(a)))
    )
    @parametrize("shape", RECTANGLES)
    def test_factor(self, device, dtype, shape, factor):
        a = well_conditioned(shape, dtype, device)
        permutation, lower, upper = factor(a)
        self.assertExact(permutation, to_numpy(permutation) == 1, dtype)
        self.assertOrthonormalColumns(permutation)
        self.assertFactors(a, to_numpy(permutation), lower, upper)

    @onlyCUDA
    @parametrize("shape", named(single=(5, 5), batched=(3, 5, 5)))
    def test_factor_without_pivoting(self, device, dtype, shape):
        a = positive_definite(shape, dtype, device)
        _, lower, upper = torch.linalg.lu(a, pivot=False)
        self.assertFactors(a, np.eye(5), lower, upper)

    @parametrize("a_shape,b_shape", SYSTEMS)
    def test_solve(self, device, dtype, a_shape, b_shape):
        a, b = well_conditioned(a_shape, dtype, device), gaussian(b_shape, dtype, device)
        self.assertSolves(torch.linalg.lu_solve(*torch.linalg.lu_factor(a), b), a, b)

    @parametrize("lay_out", LAYOUTS)
    def test_solve_non_contiguous(self, device, dtype, lay_out):
        a, b = well_conditioned((3, 4, 4), dtype, device), gaussian((3, 4, 2), dtype, device)
        packed, pivots = torch.linalg.lu_factor(lay_out(a))
        self.assertSolves(torch.linalg.lu_solve(lay_out(packed), pivots, lay_out(b)), a, b)

    def test_solve_adjoint(self, device, dtype):
        a, b = well_conditioned((3, 4, 4), dtype, device), gaussian((3, 4, 2), dtype, device)
        self.assertSolves(torch.linalg.lu_solve(*torch.linalg.lu_factor(a), b, adjoint=True), a.mH, b)


instantiate_device_type_tests(TestLu, globals())

if __name__ == "__main__":
    run_tests()
