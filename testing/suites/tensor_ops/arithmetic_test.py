"""Interpolation, powers of a number, and remainders."""

import numpy as np
import torch

from devtest import dtypes, instantiate_device_type_tests, integral_types, make_tensor, parametrize, run_tests
from testing.suites.dtype_sets import FLOATS
from testing.suites.naming import named, shape_name
from testing.suites.reference import ReferenceTestCase, to_numpy, to_torch


class TestArithmetic(ReferenceTestCase):
    def assertInterpolates(self, result, start, end, weight):
        expected = to_numpy(start) + weight * (to_numpy(end) - to_numpy(start))
        # The terms can cancel, so the error follows their size and not that of the result.
        self.assertClose(result, expected, start.dtype, atol=8 * torch.finfo(start.dtype).eps, rtol=0)

    @parametrize("weight", named(before=-0.5, near_start=0.25, near_end=0.75, beyond=1.5))
    @dtypes(*FLOATS, torch.cfloat, torch.cdouble)
    def test_lerp_by_a_number(self, device, dtype, weight):
        start, end = (make_tensor((3, 67), dtype=dtype, device=device, low=-1, high=1) for _ in range(2))
        self.assertInterpolates(start.lerp(end, weight), start, end, weight)

    @parametrize(
        "shapes",
        named(
            same=[(5, 5)] * 3,
            scalars=[()] * 3,
            small_start=[(5,), (4, 5), (4, 5)],
            small_end=[(4, 5), (), (4, 5)],
            small_weight=[(4, 5), (4, 5), (4, 1)],
        ),
    )
    @dtypes(*FLOATS, torch.cfloat, torch.cdouble)
    def test_lerp_by_a_tensor(self, device, dtype, shapes):
        start, end, weight = (make_tensor(shape, dtype=dtype, device=device, low=-1, high=1) for shape in shapes)
        out = start.new_empty(0)
        torch.lerp(start, end, weight, out=out)
        self.assertInterpolates(out, start, end, to_numpy(weight))

    @dtypes(*FLOATS)
    def test_lerp_reaches_both_ends_exactly(self, device, dtype):
        start, end = (make_tensor((67,), dtype=dtype, device=device) for _ in range(2))
        self.assertExact(start.lerp(end, 0), to_numpy(start), dtype)
        self.assertExact(start.lerp(end, 1), to_numpy(end), dtype)

    @parametrize("base", named(one=1, two=2, fraction=0.25, three=3))
    @parametrize("shape", [(), (5, 67)], name_fn=shape_name)
    @dtypes(*FLOATS)
    def test_number_to_a_tensor_power(self, device, dtype, shape, base):
        exponent = make_tensor(shape, dtype=dtype, device=device, low=-4, high=4)
        self.assertClose(base**exponent, base ** to_numpy(exponent), dtype)

    @dtypes(*integral_types())
    def test_number_to_an_integer_power(self, device, dtype):
        exponents = range(torch.iinfo(dtype).bits - 1)
        self.assertExact(2 ** to_torch(exponents, dtype, device), [2**exponent for exponent in exponents], dtype)

    @parametrize("dividend", named(small=23_500, negative_small=-23_500, large=2**62 + 1, negative_large=-(2**62) - 1))
    @parametrize("divisor", named(by_positive=392_486_996_410_368, by_negative=-392_486_996_410_368))
    @dtypes(torch.int64)
    def test_remainder_does_not_overflow(self, device, dtype, divisor, dividend):
        # The product of the operands overflows, so it cannot tell whether their signs differ.
        x = to_torch([dividend], dtype, device)
        self.assertExact(x % divisor, [dividend % divisor], dtype)
        self.assertExact(x % to_torch([divisor], dtype, device), [dividend % divisor], dtype)

    @parametrize("op,reference", named(remainder=(torch.remainder, np.remainder), fmod=(torch.fmod, np.fmod)))
    @dtypes(torch.int8, torch.int16, torch.int32, torch.int64, *FLOATS)
    def test_sign_of_the_remainder(self, device, dtype, op, reference):
        dividends, divisors = np.arange(-7, 8)[:, None], [-3, -1, 2, 5]
        result = op(to_torch(dividends, dtype, device), to_torch(divisors, dtype, device))
        self.assertExact(result, reference(dividends, divisors), dtype)


instantiate_device_type_tests(TestArithmetic, globals())

if __name__ == "__main__":
    run_tests()
