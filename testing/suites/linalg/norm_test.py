"""Vector norms, matrix norms and distances."""

import itertools

import numpy as np
import torch

from devtest import (
    dtypes,
    instantiate_device_type_tests,
    make_tensor,
    parametrize,
    run_tests,
    skipCPUIfNoLapack,
    skipCUDAIfNoMagma,
    tol,
    toleranceOverride,
)
from testing.suites.dtype_sets import FLOATS
from testing.suites.linalg.matrices import DTYPES, LAYOUTS, TOLERANCES, gaussian, well_conditioned
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase, to_numpy, to_torch, whole_numbers

ORDERS = named(
    count=0, one=1, two=2, three=3, fractional=1.5, minus_one=-1, minus_two=-2, largest=np.inf, smallest=-np.inf
)
NORM_TOLERANCES = {**TOLERANCES, torch.half: tol(0, 4e-3), torch.bfloat16: tol(0, 3e-2)}
AXIS_PAIRS = [(rank, axes) for rank in (2, 3, 4) for axes in itertools.permutations(range(rank), 2)]


def away_from_zero(shape, dtype, device):
    """Values of either sign that negative orders can divide by."""
    magnitudes = make_tensor(shape, dtype=dtype, device=device, low=0.5, high=2)
    return magnitudes * (2 * whole_numbers(shape, dtype, device, low=0, high=2) - 1)


@toleranceOverride(NORM_TOLERANCES)
class TestNorm(ReferenceTestCase):
    @parametrize("order", ORDERS)
    @parametrize("dim,keepdim", named(everything=(None, False), first=(0, False), last_kept=(-1, True)))
    @dtypes(*FLOATS, torch.cfloat, torch.cdouble)
    def test_vector(self, device, dtype, dim, keepdim, order):
        x = away_from_zero((5, 7), dtype, device)
        values = to_numpy(x).ravel() if dim is None else to_numpy(x)
        expected = np.linalg.norm(values, order, axis=dim, keepdims=keepdim)
        self.assertClose(torch.linalg.vector_norm(x, order, dim=dim, keepdim=keepdim), expected, dtype.to_real())

    @dtypes(*FLOATS)
    def test_long_vector_accumulates_widely(self, device, dtype):
        # A running sum of ones stops growing at 2,048 in half and at 256 in bfloat16.
        self.assertClose(torch.linalg.vector_norm(torch.ones(40_000, dtype=dtype, device=device)), 200, dtype)

    @parametrize("order", ORDERS)
    @dtypes(*FLOATS)
    def test_dist(self, device, dtype, order):
        x, y = make_tensor((4, 1), dtype=dtype, device=device, low=3, high=4), away_from_zero((3,), dtype, device)
        self.assertClose(torch.dist(x, y, order), np.linalg.norm((to_numpy(x) - to_numpy(y)).ravel(), order), dtype)

    @parametrize("order,expected", named(count=(0, 1), two=(2, 3), largest=(np.inf, 3), smallest=(-np.inf, 0)))
    @dtypes(*FLOATS)
    def test_dist_of_vectors_that_differ_once(self, device, dtype, order, expected):
        x, y = to_torch([1, 2, 3], dtype, device), to_torch([1, 5, 3], dtype, device)
        self.assertClose(torch.dist(x, y, order), expected, dtype)

    @parametrize("order", named(frobenius="fro", one=1, minus_one=-1, inf=np.inf, minus_inf=-np.inf))
    @dtypes(*DTYPES)
    def test_matrix(self, device, dtype, order):
        a = gaussian((3, 5, 4), dtype, device)
        expected = np.linalg.norm(to_numpy(a), order, axis=(1, 2))
        self.assertClose(torch.linalg.matrix_norm(a, order), expected, dtype.to_real())

    @skipCPUIfNoLapack
    @skipCUDAIfNoMagma
    @parametrize("order", named(nuclear="nuc", largest=2, smallest=-2))
    @parametrize("lay_out", [*named(contiguous=torch.clone), *LAYOUTS])
    @dtypes(*DTYPES)
    def test_from_singular_values(self, device, dtype, lay_out, order):
        a = well_conditioned((3, 5, 4), dtype, device)
        expected = np.linalg.norm(to_numpy(a), order, axis=(1, 2), keepdims=True)
        self.assertClose(torch.linalg.matrix_norm(lay_out(a), order, keepdim=True), expected, dtype.to_real())

    @skipCPUIfNoLapack
    @skipCUDAIfNoMagma
    @parametrize("noncontiguous", [False, True])
    @parametrize("rank,axes", AXIS_PAIRS, name_fn=lambda rank, axes: f"{axes[0]}_and_{axes[1]}_of_{rank}")
    @dtypes(torch.float, torch.cdouble)
    def test_nuclear_over_axes(self, device, dtype, rank, axes, noncontiguous):
        x = make_tensor((3, 2, 4, 1)[:rank], dtype=dtype, device=device, low=-1, high=1, noncontiguous=noncontiguous)
        self.assertClose(torch.norm(x, "nuc", dim=axes), np.linalg.norm(to_numpy(x), "nuc", axis=axes), dtype.to_real())

    @parametrize(
        "shape,dim,error,message",
        named(
            vector=((3,), (0, 1), RuntimeError, "at least 2 dimensions"),
            one_axis=((3, 3), (0,), RuntimeError, "2-tuple"),
            three_axes=((3, 3, 3), (0, 1, 2), RuntimeError, "2-tuple"),
            same_axis_twice=((3, 3), (0, -2), RuntimeError, "must be different"),
            axis_out_of_range=((3, 3), (0, 2), IndexError, "out of range"),
        ),
    )
    def test_nuclear_refuses(self, device, shape, dim, error, message):
        with self.assertRaisesRegex(error, message):
            torch.linalg.matrix_norm(torch.ones(shape, device=device), "nuc", dim=dim)


instantiate_device_type_tests(TestNorm, globals())

if __name__ == "__main__":
    run_tests()
