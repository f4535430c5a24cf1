"""Reductions along a dimension, and order statistics."""

import functools

import numpy as np
import torch

from devtest import (
    dtypes,
    instantiate_device_type_tests,
    integral_types,
    make_non_contiguous,
    make_tensor,
    parametrize,
    run_tests,
    tol,
    toleranceOverride,
)
from testing.suites.dtype_sets import FLOATS, REALS
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase, to_numpy, to_torch, whole_numbers


def lower_median(values, axis, keepdims):
    return np.quantile(values, 0.5, axis, keepdims=keepdims, method="lower")


def most_common(values, axis, keepdims):
    modes = np.apply_along_axis(lambda line: np.bincount(line.astype(int)).argmax(), axis, values)
    return np.expand_dims(modes, axis) if keepdims else modes


ALONG = named(first=(0, False), middle_kept=(1, True), last=(-1, False), singleton=(2, False), singleton_kept=(2, True))
SHAPE = (3, 4, 1, 5)
ACCUMULATIONS = named(
    sum=(torch.sum, np.sum),
    prod=(torch.prod, np.prod),
    mean=(torch.mean, np.mean),
    var=(functools.partial(torch.var, correction=0), np.var),
    std=(functools.partial(torch.std, correction=0), np.std),
    logsumexp=(torch.logsumexp, np.logaddexp.reduce),
    amax=(torch.amax, np.max),
    amin=(torch.amin, np.min),
)
SELECTIONS = named(
    max=(torch.max, np.max),
    min=(torch.min, np.min),
    median=(torch.median, lower_median),
    mode=(torch.mode, most_common),
)


class TestReduction(ReferenceTestCase):
    def assertSelects(self, result, x, dim, keepdim, expected):
        """Among equal elements any index is right, so the indices are judged by what they point at."""
        self.assertExact(result.values, expected, x.dtype)
        indices = to_numpy(result.indices if keepdim else result.indices.unsqueeze(dim))
        picked = np.take_along_axis(to_numpy(x), indices, dim)
        self.assertExact(result.values, picked if keepdim else picked.squeeze(dim), x.dtype)

    @toleranceOverride({torch.half: tol(1e-3, 5e-3), torch.bfloat16: tol(1e-2, 4e-2)})
    @parametrize("dim,keepdim", ALONG)
    @parametrize("op,reference", ACCUMULATIONS)
    @dtypes(*FLOATS)
    def test_accumulation(self, device, dtype, op, reference, dim, keepdim):
        x = make_tensor(SHAPE, dtype=dtype, device=device, low=0.5, high=2)
        self.assertClose(op(x, dim, keepdim=keepdim), reference(to_numpy(x), axis=dim, keepdims=keepdim), dtype)

    @parametrize("dims", named(adjacent=(0, 1), apart=(0, -1), all=(0, 1, 2)))
    @dtypes(*FLOATS)
    def test_sum_over_dims_into_a_strided_out(self, device, dtype, dims):
        x = whole_numbers((3, 4, 5), dtype, device)
        expected = to_numpy(x).sum(dims)
        out = make_tensor(expected.shape, dtype=dtype, device=device, noncontiguous=True)
        torch.sum(make_non_contiguous(x), dims, out=out)
        self.assertExact(out, expected, dtype)

    @dtypes(*integral_types())
    def test_integer_sum_widens(self, device, dtype):
        largest = min(torch.iinfo(dtype).max, 2**53 + 1)
        self.assertExact(torch.full((2, 3), largest, dtype=dtype, device=device).sum(1), [3 * largest] * 2, torch.int64)

    @parametrize("op,identity", named(sum=(torch.sum, 0), prod=(torch.prod, 1), mean=(torch.mean, np.nan)))
    @dtypes(*FLOATS)
    def test_empty_dim(self, device, dtype, op, identity):
        self.assertExact(op(torch.empty(2, 0, dtype=dtype, device=device), 1), [identity] * 2, dtype)

    @parametrize("dim,keepdim", ALONG)
    @parametrize("op,reference", SELECTIONS)
    @dtypes(torch.uint8, torch.int64, *FLOATS)
    def test_selection(self, device, dtype, op, reference, dim, keepdim):
        x = whole_numbers(SHAPE, dtype, device, low=0, high=6)
        if op is torch.mode:
            # Which of two equally common values wins is not documented, so give one a majority.
            x.narrow(dim, 0, x.shape[dim] // 2 + 1).copy_(x.narrow(dim, 0, 1).clone())
        expected = reference(to_numpy(x), axis=dim, keepdims=keepdim)
        self.assertSelects(op(x, dim, keepdim=keepdim), x, dim, keepdim, expected)

    @parametrize("op,reference", named(argmax=(torch.argmax, np.argmax), argmin=(torch.argmin, np.argmin)))
    @parametrize("dim", [None, 0, 1])
    @dtypes(*REALS)
    def test_position_of_the_first_extreme(self, device, dtype, dim, op, reference):
        x = whole_numbers((6, 70), dtype, device, low=0, high=6)
        self.assertExact(op(x, dim), reference(to_numpy(x), dim), torch.int64)

    @parametrize("k", [1, 3, 7])
    @parametrize("dim,keepdim", named(first=(0, False), middle_kept=(1, True), last=(-1, False)))
    @dtypes(*REALS)
    def test_kthvalue(self, device, dtype, dim, keepdim, k):
        x = make_tensor((7, 8, 9), dtype=dtype, device=device)
        before = to_numpy(x)
        expected = np.sort(before, dim).take([k - 1] if keepdim else k - 1, dim)
        self.assertSelects(x.kthvalue(k, dim, keepdim), x, dim, keepdim, expected)
        self.assertExact(x, before, dtype)

    @dtypes(*FLOATS)
    def test_kthvalue_of_long_strided_rows(self, device, dtype):
        x = make_tensor((3, 3000), dtype=dtype, device=device, noncontiguous=True)
        self.assertSelects(x.kthvalue(1234), x, -1, False, np.sort(to_numpy(x))[:, 1233])

    @parametrize("k", range(1, 7))
    @dtypes(*FLOATS)
    def test_kthvalue_ranks_nan_last(self, device, dtype, k):
        values = [2, np.nan, np.inf, -np.inf, 1, np.nan]
        self.assertExact(to_torch(values, dtype, device).kthvalue(k).values, np.sort(values)[k - 1], dtype)

    @parametrize("k", [0, 4])
    def test_kthvalue_refuses_a_rank_out_of_range(self, device, k):
        with self.assertRaisesRegex((RuntimeError, IndexError), "out of range"):
            torch.ones(3, device=device).kthvalue(k)


instantiate_device_type_tests(TestReduction, globals())

if __name__ == "__main__":
    run_tests()
