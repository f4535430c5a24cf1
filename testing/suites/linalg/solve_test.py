"""General and triangular systems of equations."""

import numpy as np
import torch

from devtest import instantiate_device_type_tests, parametrize, run_tests
from testing.suites.linalg.matrices import (
    LAYOUTS,
    SYSTEMS,
    LinalgTestCase,
    cholesky_factor,
    gaussian,
    positive_definite,
    triangle,
    well_conditioned,
)
from testing.suites.naming import named
from testing.suites.reference import to_numpy


class TestSolve(LinalgTestCase):
    @parametrize("a_shape,b_shape", SYSTEMS)
    def test_solve(self, device, dtype, a_shape, b_shape):
        a, b = well_conditioned(a_shape, dtype, device), gaussian(b_shape, dtype, device)
        self.assertSolves(torch.linalg.solve(a, b), a, b)

    @parametrize("lay_out", LAYOUTS)
    def test_solve_non_contiguous(self, device, dtype, lay_out):
        a, b = well_conditioned((3, 4, 4), dtype, device), gaussian((3, 4, 2), dtype, device)
        self.assertSolves(torch.linalg.solve(lay_out(a), lay_out(b)), a, b)

    @parametrize("batch", named(single=(), batched=(3,)))
    def test_solve_vectors(self, device, dtype, batch):
        a, b = well_conditioned((*batch, 5, 5), dtype, device), gaussian((*batch, 5), dtype, device)
        self.assertSolves(torch.linalg.solve(a, b)[..., None], a, b[..., None])

    def test_solve_from_the_right(self, device, dtype):
        a, b = well_conditioned((3, 5, 5), dtype, device), gaussian((3, 2, 5), dtype, device)
        self.assertSolves(torch.linalg.solve(a, b, left=False).mT, a.mT, b.mT)

    def test_solve_refuses_a_singular_matrix(self, device, dtype):
        a = well_conditioned((3, 4, 4), dtype, device)
        a[1, :, 2] = 0
        with self.assertRaisesRegex(torch.linalg.LinAlgError, "singular"):
            torch.linalg.solve(a, gaussian((3, 4, 2), dtype, device))

    @parametrize("upper", [False, True])
    @parametrize("a_shape,b_shape", SYSTEMS)
    def test_triangular(self, device, dtype, a_shape, b_shape, upper):
        a, b = cholesky_factor(positive_definite(a_shape, dtype, device), upper), gaussian(b_shape, dtype, device)
        self.assertSolves(torch.linalg.solve_triangular(a, b, upper=upper), a, b)

    @parametrize("upper", [False, True])
    @parametrize("lay_out", LAYOUTS)
    def test_triangular_non_contiguous(self, device, dtype, lay_out, upper):
        a = cholesky_factor(positive_definite((3, 4, 4), dtype, device), upper)
        b = gaussian((3, 4, 2), dtype, device)
        self.assertSolves(torch.linalg.solve_triangular(lay_out(a), lay_out(b), upper=upper), a, b)

    @parametrize("left", [False, True])
    @parametrize("unitriangular", [False, True])
    @parametrize("upper", [False, True])
    def test_triangular_reads_only_its_triangle(self, device, dtype, upper, unitriangular, left):
        full, b = positive_definite((3, 5, 5), dtype, device), gaussian((3, 5, 5), dtype, device)
        used = triangle(to_numpy(full), upper)
        if unitriangular:
            used[:, range(5), range(5)] = 1
        inverse = np.linalg.inv(used)
        solution = torch.linalg.solve_triangular(full, b, upper=upper, left=left, unitriangular=unitriangular)
        self.assertClose(solution, inverse @ to_numpy(b) if left else to_numpy(b) @ inverse, dtype)

    @parametrize("upper", [False, True])
    def test_triangular_adjoint_view(self, device, dtype, upper):
        a = cholesky_factor(positive_definite((3, 5, 5), dtype, device), not upper).mH
        b = gaussian((3, 5, 2), dtype, device)
        self.assertSolves(torch.linalg.solve_triangular(a, b, upper=upper), a, b)


instantiate_device_type_tests(TestSolve, globals())

if __name__ == "__main__":
    run_tests()
