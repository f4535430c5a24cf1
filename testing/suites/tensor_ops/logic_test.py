"""Bitwise and logical operations, and the tests for special values."""

import numpy as np
import torch

from devtest import (
    dtypes,
    instantiate_device_type_tests,
    integral_types,
    integral_types_and,
    make_tensor,
    parametrize,
    run_tests,
)
from testing.suites.dtype_sets import EVERY_DTYPE, FLOATS, REALS
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase, to_numpy, to_torch

CONNECTIVES = named(
    conjunction=(torch.logical_and, np.logical_and),
    disjunction=(torch.logical_or, np.logical_or),
    xor=(torch.logical_xor, np.logical_xor),
)
CLASSIFIERS = named(
    isinf=(torch.isinf, np.isinf), isnan=(torch.isnan, np.isnan), isfinite=(torch.isfinite, np.isfinite)
)
LEFT, RIGHT = [0, 0, 10, 1], [0, 4, 0, 2]


class TestLogic(ReferenceTestCase):
    @parametrize("noncontiguous", [False, True])
    @dtypes(*integral_types_and(torch.bool))
    def test_bitwise_not(self, device, dtype, noncontiguous):
        x = make_tensor((5, 67), dtype=dtype, device=device, noncontiguous=noncontiguous)
        expected, out = np.invert(to_numpy(x)), torch.zeros_like(x)
        self.assertExact(~x, expected, dtype)
        torch.bitwise_not(x, out=out)
        self.assertExact(out, expected, dtype)
        x.bitwise_not_()
        self.assertExact(x, expected, dtype)

    @dtypes(*FLOATS)
    def test_bitwise_not_refuses_floats(self, device, dtype):
        with self.assertRaisesRegex(RuntimeError, "not implemented"):
            torch.zeros(3, dtype=dtype, device=device).bitwise_not()

    @dtypes(*EVERY_DTYPE)
    def test_logical_not(self, device, dtype):
        x = to_torch(LEFT, dtype, device)
        self.assertExact(x.logical_not(), [1, 1, 0, 0], torch.bool)
        x.logical_not_()
        self.assertExact(x, [1, 1, 0, 0], dtype)

    @parametrize("out_dtype", named(to_uint8=torch.uint8, to_int64=torch.int64, to_half=torch.half))
    @dtypes(*EVERY_DTYPE)
    def test_logical_not_into_another_dtype(self, device, dtype, out_dtype):
        out = torch.full((4,), 7, dtype=out_dtype, device=device)
        torch.logical_not(to_torch(LEFT, dtype, device), out=out)
        self.assertExact(out, [1, 1, 0, 0], out_dtype)

    @parametrize("op,reference", CONNECTIVES)
    @parametrize("other_dtype", named(with_bool=torch.bool, with_int32=torch.int32, with_double=torch.double))
    @dtypes(*EVERY_DTYPE)
    def test_truth_table(self, device, dtype, other_dtype, op, reference):
        result = op(to_torch(LEFT, dtype, device), to_torch(RIGHT, other_dtype, device))
        self.assertExact(result, reference(LEFT, RIGHT), torch.bool)

    @dtypes(*REALS, torch.bool)
    def test_logical_xor_in_place(self, device, dtype):
        x = to_torch(LEFT, dtype, device)
        x.logical_xor_(to_torch(RIGHT, dtype, device))
        self.assertExact(x, [0, 1, 1, 0], dtype)

    @parametrize("op,reference", CLASSIFIERS)
    @dtypes(*FLOATS, torch.cfloat, torch.cdouble)
    def test_special_values(self, device, dtype, op, reference):
        limits = torch.finfo(dtype)
        values = [0, 1, limits.max, limits.min, limits.tiny, np.inf, -np.inf, np.nan]
        if dtype.is_complex:
            values += [complex(0, value) for value in values]
        self.assertExact(op(to_torch(values, dtype, device)), reference(values), torch.bool)

    @dtypes(*integral_types())
    def test_no_integer_is_infinite(self, device, dtype):
        x = to_torch([torch.iinfo(dtype).min, 0, torch.iinfo(dtype).max], dtype, device)
        self.assertExact(x.isinf(), [False] * 3, torch.bool)


instantiate_device_type_tests(TestLogic, globals())

if __name__ == "__main__":
    run_tests()
