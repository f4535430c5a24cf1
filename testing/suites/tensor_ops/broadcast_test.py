"""Broadcasting in pointwise operations, out of place and in place."""

import operator

import numpy as np
import torch

from devtest import dtypes, instantiate_device_type_tests, make_tensor, onlyCPU, parametrize, run_tests
from testing.suites.dtype_sets import EVERY_WIDTH, FLOATS
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase, to_numpy, whole_numbers

# Each is the name of a Tensor method and its reference.
ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "fmod": np.fmod,
    "remainder": np.remainder,
    "atan2": np.arctan2,
}
EXTREMES = {"maximum": np.maximum, "minimum": np.minimum}
COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
TERNARY = {
    "addcmul": lambda a, b, c: a + b * c,
    "addcdiv": lambda a, b, c: a + b / c,
    "lerp": lambda a, b, c: a + c * (b - a),
}
PAIRS = named(
    scalar=((3, 4), ()),
    left_grows=((4,), (2, 3, 4)),
    both_grow=((2, 1, 4), (3, 1)),
    empty=((0, 1), (1, 3)),
)


def methods(references):
    return parametrize("method,reference", list(references.items()), name_fn=lambda method, _: method)


def operands(dtype, device, *shapes):
    """Whole numbers from 1 to 5: valid for every operation, and often equal."""
    return [whole_numbers(shape, dtype, device, low=1, high=6) for shape in shapes]


class TestBroadcast(ReferenceTestCase):
    @methods(ARITHMETIC | EXTREMES)
    @parametrize("left,right", PAIRS)
    @dtypes(*FLOATS)
    def test_binary(self, device, dtype, left, right, method, reference):
        a, b = operands(dtype, device, left, right)
        self.assertClose(getattr(a, method)(b), reference(to_numpy(a), to_numpy(b)), dtype)

    @methods(COMPARISONS)
    @parametrize("left,right", PAIRS)
    @dtypes(torch.int32, torch.half, torch.double)
    def test_comparison(self, device, dtype, left, right, method, reference):
        a, b = operands(dtype, device, left, right)
        self.assertExact(getattr(a, method)(b), reference(to_numpy(a), to_numpy(b)), torch.bool)

    @methods(TERNARY)
    @dtypes(*FLOATS)
    def test_ternary(self, device, dtype, method, reference):
        a, b, c = operands(dtype, device, (2, 1, 1), (3, 1), (4,))
        self.assertClose(getattr(a, method)(b, c), reference(to_numpy(a), to_numpy(b), to_numpy(c)), dtype)

    @methods(ARITHMETIC | COMPARISONS | TERNARY | {"copy": lambda a, b: np.broadcast_to(b, a.shape)})
    @dtypes(*FLOATS)
    def test_in_place(self, device, dtype, method, reference):
        tensors = operands(dtype, device, (2, 3, 4), (3, 1), (4,))[: 3 if method in TERNARY else 2]
        expected = reference(*map(to_numpy, tensors))
        getattr(tensors[0], f"{method}_")(*tensors[1:])
        self.assertClose(tensors[0], expected, dtype)

    @parametrize("method", [*ARITHMETIC, *COMPARISONS, "copy"])
    def test_in_place_never_grows_its_target(self, device, method):
        a, b = operands(torch.float, device, (3, 1), (3, 4))
        with self.assertRaisesRegex(RuntimeError, "broadcast shape"):
            getattr(a, f"{method}_")(b)

    @parametrize("method", [*ARITHMETIC, *EXTREMES, *COMPARISONS])
    def test_refuses_sizes_that_differ(self, device, method):
        a, b = operands(torch.float, device, (3, 4), (3,))
        with self.assertRaisesRegex(RuntimeError, "must match"):
            getattr(a, method)(b)

    @parametrize("shape,mask_shape", PAIRS)
    @dtypes(*EVERY_WIDTH)
    def test_masks(self, device, dtype, shape, mask_shape):
        x, mask = (
            make_tensor(shape, dtype=dtype, device=device),
            make_tensor(mask_shape, dtype=torch.bool, device=device),
        )
        source = make_tensor((24,), dtype=dtype, device=device)
        values, chosen = np.broadcast_arrays(to_numpy(x), to_numpy(mask))
        scattered = values.copy()
        scattered[chosen] = to_numpy(source)[: chosen.sum()]
        self.assertExact(x.masked_select(mask), values[chosen], dtype)
        self.assertExact(x.masked_fill(mask, 1), np.where(chosen, 1, values), dtype)
        self.assertExact(x.masked_scatter(mask, source), scattered, dtype)

    @onlyCPU
    @dtypes(torch.int64, torch.double)
    def test_python_callables(self, device, dtype):
        a, b, c = operands(dtype, device, (3, 4), (3, 1), (4,))
        x, y, z = map(to_numpy, (a, b, c))
        self.assertExact(a.clone().map_(b, operator.sub), x - y, dtype)
        self.assertExact(a.clone().map2_(b, c, TERNARY["addcmul"]), x + y * z, dtype)


instantiate_device_type_tests(TestBroadcast, globals())

if __name__ == "__main__":
    run_tests()
