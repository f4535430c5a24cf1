"""det, logdet and slogdet."""

import numpy as np
import torch

from devtest import instantiate_device_type_tests, parametrize, run_tests
from testing.suites.linalg.matrices import (
    LAYOUTS,
    SQUARES,
    SQUARES_AND_MANY,
    LinalgTestCase,
    positive_definite,
    well_conditioned,
)
from testing.suites.naming import named
from testing.suites.reference import to_numpy, to_torch


class TestDeterminant(LinalgTestCase):
    def assertDeterminants(self, a, expected):
        sign, log_magnitude = torch.linalg.slogdet(a)
        self.assertClose(torch.linalg.det(a), expected, a.dtype)
        self.assertClose(sign, expected / np.abs(expected), a.dtype)
        self.assertClose(log_magnitude, np.log(np.abs(expected)), a.dtype.to_real())

    @parametrize("shape", SQUARES_AND_MANY)
    def test_matches_numpy(self, device, dtype, shape):
        a = well_conditioned(shape, dtype, device)
        self.assertDeterminants(a, np.linalg.det(to_numpy(a)))

    @parametrize("lay_out", LAYOUTS)
    def test_non_contiguous(self, device, dtype, lay_out):
        a = well_conditioned((3, 4, 4), dtype, device)
        self.assertDeterminants(lay_out(a), np.linalg.det(to_numpy(a)))

    @parametrize(
        "change,factor",
        named(
            transpose=(lambda a: a.mT, 1),
            swap_rows=(lambda a: a[[1, 0, 2]], -1),
            rotate_columns=(lambda a: a[:, [1, 2, 0]], 1),
            scale_a_row=(lambda a: torch.stack([a[0], -2 * a[1], a[2]]), -2),
            add_a_row_to_another=(lambda a: torch.stack([a[0], a[1] + a[0], a[2]]), 1),
            scale_everything=(lambda a: a / 2, 1 / 8),
        ),
    )
    def test_elementary_change(self, device, dtype, change, factor):
        a = well_conditioned((3, 3), dtype, device)
        rows = to_numpy(a)
        self.assertDeterminants(change(a), factor * (rows[0] @ np.cross(rows[1], rows[2])))

    def test_singular_matrix_in_a_batch(self, device, dtype):
        a = to_torch([np.diag([2, 3]), [[1, 0], [5, 0]], [[0, 1], [1, 0]]], dtype, device)
        sign, log_magnitude = torch.linalg.slogdet(a)
        self.assertClose(torch.linalg.det(a), [6, 0, -1], dtype)
        self.assertClose(sign, [1, 0, -1], dtype)
        self.assertClose(log_magnitude, [np.log(6), -np.inf, 0], dtype.to_real())

    @parametrize("shape", SQUARES)
    def test_logdet(self, device, dtype, shape):
        a = positive_definite(shape, dtype, device)
        self.assertClose(torch.logdet(a), np.log(np.linalg.eigvalsh(to_numpy(a))).sum(-1), dtype)

    def test_logdet_of_zero_and_negative_determinants(self, device, dtype):
        a = to_torch([np.diag([1, 0]), np.diag([1, -1])], dtype, device)
        # The imaginary part of log(-1) is pi or -pi, by the sign of a zero.
        self.assertClose(torch.logdet(a).real, [-np.inf, 0 if dtype.is_complex else np.nan], dtype.to_real())

    @parametrize("scale", named(underflow=2.0**-30, overflow=2.0**30))
    def test_slogdet_outlasts_the_range_of_the_dtype(self, device, dtype, scale):
        a = well_conditioned((40, 40), dtype, device)
        expected_sign, unscaled = np.linalg.slogdet(to_numpy(a))
        sign, log_magnitude = torch.linalg.slogdet(a * scale)
        self.assertClose(sign, expected_sign, dtype)
        self.assertClose(log_magnitude, unscaled + 40 * np.log(scale), dtype.to_real())


instantiate_device_type_tests(TestDeterminant, globals())

if __name__ == "__main__":
    run_tests()
