"""The QR factorization, its Householder form, and least squares."""

import numpy as np
import torch

from devtest import instantiate_device_type_tests, onlyCPU, parametrize, run_tests
from testing.suites.linalg.matrices import LAYOUTS, RECTANGLES, LinalgTestCase, adjoint, gaussian, well_conditioned
from testing.suites.naming import named
from testing.suites.reference import to_numpy


class TestQr(LinalgTestCase):
    def assertFactors(self, a, q, r):
        self.assertOrthonormalColumns(q)
        self.assertExact(r, np.triu(to_numpy(r)), a.dtype)
        self.assertClose(a, to_numpy(q) @ to_numpy(r), a.dtype)

    @parametrize("mode", ["reduced", "complete"])
    @parametrize("shape", RECTANGLES)
    def test_factor(self, device, dtype, shape, mode):
        a = well_conditioned(shape, dtype, device)
        q, r = torch.linalg.qr(a, mode=mode)
        self.assertEqual(q.shape[-1], shape[-2] if mode == "complete" else min(shape[-2:]))
        self.assertFactors(a, q, r)

    @parametrize("lay_out", LAYOUTS)
    def test_factor_non_contiguous(self, device, dtype, lay_out):
        a = well_conditioned((3, 5, 4), dtype, device)
        self.assertFactors(a, *torch.linalg.qr(lay_out(a)))

    @parametrize("shape", RECTANGLES)
    def test_r_alone(self, device, dtype, shape):
        a = well_conditioned(shape, dtype, device)
        r = torch.linalg.qr(a, mode="r").R
        self.assertExact(r, np.triu(to_numpy(r)), dtype)
        self.assertClose(a.mH @ a, adjoint(to_numpy(r)) @ to_numpy(r), dtype)

    @parametrize("shape", RECTANGLES)
    def test_geqrf_reflectors_rebuild_the_matrix(self, device, dtype, shape):
        a = well_conditioned(shape, dtype, device)
        packed, scales = map(to_numpy, torch.geqrf(a))
        reflectors = np.tril(packed, -1) + np.eye(*shape[-2:])
        product = np.triu(packed)
        for column in reversed(range(min(shape[-2:]))):
            reflector = reflectors[..., column, None]
            product -= scales[..., column, None, None] * reflector @ (adjoint(reflector) @ product)
        self.assertClose(a, product, dtype)

    @parametrize(
        "a_shape,b_shape",
        named(
            square=((4, 4), (4, 2)),
            overdetermined=((7, 3), (7, 2)),
            underdetermined=((3, 7), (3, 2)),
            batched=((2, 3, 6, 4), (2, 3, 6, 2)),
            broadcast=((1, 3, 6, 4), (2, 1, 6, 2)),
        ),
    )
    def test_least_squares(self, device, dtype, a_shape, b_shape):
        a, b = well_conditioned(a_shape, dtype, device), gaussian(b_shape, dtype, device)
        self.assertClose(torch.linalg.lstsq(a, b).solution, np.linalg.pinv(to_numpy(a)) @ to_numpy(b), dtype)

    @parametrize("lay_out", LAYOUTS)
    def test_least_squares_non_contiguous(self, device, dtype, lay_out):
        a, b = well_conditioned((3, 6, 4), dtype, device), gaussian((3, 6, 2), dtype, device)
        solution = torch.linalg.lstsq(lay_out(a), lay_out(b)).solution
        self.assertClose(solution, np.linalg.pinv(to_numpy(a)) @ to_numpy(b), dtype)

    def test_least_squares_residuals(self, device, dtype):
        a, b = well_conditioned((7, 3), dtype, device), gaussian((7, 2), dtype, device)
        _, residuals, _, _ = np.linalg.lstsq(to_numpy(a), to_numpy(b), rcond=None)
        self.assertClose(torch.linalg.lstsq(a, b, driver="gels").residuals, residuals, dtype.to_real())

    @onlyCPU  # CUDA has only the driver that assumes full rank.
    @parametrize("driver", ["gelsd", "gelss"])
    def test_least_squares_of_low_rank(self, device, dtype, driver):
        a, b = well_conditioned((7, 4), dtype, device, rank=2), gaussian((7, 3), dtype, device)
        result = torch.linalg.lstsq(a, b, rcond=1e-3, driver=driver)
        self.assertExact(result.rank, 2, torch.int64)
        self.assertClose(result.solution, np.linalg.pinv(to_numpy(a), 1e-3) @ to_numpy(b), dtype)


instantiate_device_type_tests(TestQr, globals())

if __name__ == "__main__":
    run_tests()
