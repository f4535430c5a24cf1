"""The singular value decomposition, and the rank that it reveals."""

import numpy as np
import torch

from devtest import instantiate_device_type_tests, parametrize, run_tests
from testing.suites.linalg.matrices import LAYOUTS, RECTANGLES, LinalgTestCase, well_conditioned
from testing.suites.naming import named
from testing.suites.reference import to_numpy, to_torch


class TestSvd(LinalgTestCase):
    def assertDecomposes(self, a, u, values, vh):
        self.assertClose(values, np.linalg.svd(to_numpy(a), compute_uv=False), a.dtype.to_real())
        self.assertOrthonormalColumns(u)
        self.assertOrthonormalColumns(vh.mH)
        count = values.shape[-1]
        product = (to_numpy(u)[..., :count] * to_numpy(values)[..., None, :]) @ to_numpy(vh)[..., :count, :]
        self.assertClose(a, product, a.dtype)

    @parametrize("full", [False, True])
    @parametrize("shape", RECTANGLES)
    def test_decomposition(self, device, dtype, shape, full):
        a = well_conditioned(shape, dtype, device)
        u, values, vh = torch.linalg.svd(a, full_matrices=full)
        self.assertEqual((u.shape[-1], vh.shape[-2]), shape[-2:] if full else (min(shape[-2:]),) * 2)
        self.assertDecomposes(a, u, values, vh)

    @parametrize("lay_out", LAYOUTS)
    def test_non_contiguous(self, device, dtype, lay_out):
        a = well_conditioned((3, 5, 4), dtype, device)
        self.assertDecomposes(a, *torch.linalg.svd(lay_out(a)))

    @parametrize("shape", RECTANGLES)
    def test_values_alone(self, device, dtype, shape):
        a = well_conditioned(shape, dtype, device)
        self.assertClose(torch.linalg.svdvals(a), np.linalg.svd(to_numpy(a), compute_uv=False), dtype.to_real())

    @parametrize("rank", [0, 1, 3, 4])
    @parametrize("shape", named(square=(4, 4), tall=(9, 4), batched_wide=(2, 3, 4, 9)))
    def test_rank(self, device, dtype, shape, rank):
        a = well_conditioned(shape, dtype, device, rank=rank)
        self.assertExact(torch.linalg.matrix_rank(a, atol=1e-3), np.full(shape[:-2], rank), torch.int64)

    @parametrize("hermitian", [False, True])
    @parametrize("threshold,rank", named(default=({}, 3), absolute=({"atol": 0.1}, 2), relative=({"rtol": 0.1}, 1)))
    def test_rank_threshold(self, device, dtype, threshold, rank, hermitian):
        a = to_torch(np.diag([0.01, -100, 0, 1]), dtype, device)
        self.assertExact(torch.linalg.matrix_rank(a, hermitian=hermitian, **threshold), rank, torch.int64)


instantiate_device_type_tests(TestSvd, globals())

if __name__ == "__main__":
    run_tests()
