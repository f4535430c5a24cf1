"""Eigenvalues and eigenvectors of Hermitian matrices."""

import numpy as np
import torch

from devtest import instantiate_device_type_tests, parametrize, run_tests
from testing.suites.linalg.matrices import LAYOUTS, SQUARES, LinalgTestCase, adjoint, positive_definite, triangle
from testing.suites.reference import to_numpy, to_torch


class TestEigh(LinalgTestCase):
    def assertDiagonalizes(self, a, values, vectors):
        self.assertClose(values, np.linalg.eigvalsh(to_numpy(a)), a.dtype.to_real())
        self.assertOrthonormalColumns(vectors)
        basis = to_numpy(vectors)
        self.assertClose(a, (basis * to_numpy(values)[..., None, :]) @ adjoint(basis), a.dtype)

    def indefinite(self, shape, dtype, device):
        return positive_definite(shape, dtype, device) - positive_definite(shape, dtype, device)

    @parametrize("shape", SQUARES)
    def test_decomposition(self, device, dtype, shape):
        a = self.indefinite(shape, dtype, device)
        self.assertDiagonalizes(a, *torch.linalg.eigh(a))

    @parametrize("lay_out", LAYOUTS)
    def test_non_contiguous(self, device, dtype, lay_out):
        a = self.indefinite((3, 4, 4), dtype, device)
        self.assertDiagonalizes(a, *torch.linalg.eigh(lay_out(a)))

    @parametrize("side", ["L", "U"])
    def test_reads_only_its_triangle(self, device, dtype, side):
        a = self.indefinite((3, 5, 5), dtype, device)
        half = to_torch(triangle(to_numpy(a), upper=side == "U"), dtype, device)
        self.assertDiagonalizes(a, *torch.linalg.eigh(half, UPLO=side))

    @parametrize("shape", SQUARES)
    def test_values_alone(self, device, dtype, shape):
        a = self.indefinite(shape, dtype, device)
        self.assertClose(torch.linalg.eigvalsh(a), np.linalg.eigvalsh(to_numpy(a)), dtype.to_real())

    def test_writes_to_out(self, device, dtype):
        a = self.indefinite((3, 5, 5), dtype, device)
        values, vectors = a.new_zeros((3, 5), dtype=dtype.to_real()), torch.zeros_like(a)
        torch.linalg.eigh(a, out=(values, vectors))
        self.assertDiagonalizes(a, values, vectors)


instantiate_device_type_tests(TestEigh, globals())

if __name__ == "__main__":
    run_tests()
