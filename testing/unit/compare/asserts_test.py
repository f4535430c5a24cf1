"""What passes, what fails and what is refused at each of the three assertions."""

import collections
import dataclasses
import decimal
import enum
import math
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
import torch
from torch import tensor

from devtest import FileCheck, assert_allclose, assert_close, float8_types
from devtest.compare import assert_equal

nan, inf = math.nan, math.inf
EXACT = {"rtol": 0, "atol": 0}
PASSES, FAILS = None, AssertionError


@dataclasses.dataclass
class Output:
    logits: object
    name: str = "out"
    seconds: float = dataclasses.field(default=0, compare=False)


@dataclasses.dataclass
class Caseless:
    text: str

    def __eq__(self, other):
        return self.text.lower() == other.text.lower()


class Color(enum.Enum):
    RED = 1
    BLUE = 2


class Level(enum.IntEnum):
    HIGH = 3


def half(*numbers):
    return tensor(numbers, dtype=torch.half)


def bfloat(*numbers):
    return tensor(numbers, dtype=torch.bfloat16)


def holding_itself():
    items = [1]
    items += [items, items]
    return items


def nested(depth):
    value = tensor(1.0)
    for _ in range(depth):
        value = [value]
    return value


def loosely_close(actual, expected, **options):
    assert_close(actual, expected, check_dtype=False, check_device=False, **options)


def loosely_equal(actual, expected, **options):
    assert_equal(actual, expected, exact_dtype=False, **options)


def expect(outcome, assertion, *arguments, **options):
    if outcome is PASSES:
        assertion(*arguments, **options)
    else:
        with pytest.raises(outcome):
            assertion(*arguments, **options)


EVERY_ASSERTION = [
    (FAILS, tensor([2**40 + 1000]), tensor([2**40]), {"rtol": 0, "atol": 1}),
    (PASSES, tensor([2**24 + 3]), tensor([2**24 + 2]), {"rtol": 0, "atol": 1}),
    (FAILS, tensor([2049]), half(2048), EXACT),
    (FAILS, tensor([100000]), half(inf), {}),
    (FAILS, tensor([2**64 - 1], dtype=torch.uint64), tensor([-1]), {}),
    (FAILS, tensor([2**53 + 1]), tensor([2.0**53], dtype=torch.double), EXACT),
    (PASSES, tensor([1]), tensor([2**55 + 2047]), {"rtol": 1, "atol": 0}),
    (FAILS, tensor([1]), tensor([-(2**55) - 1]), {"rtol": 1, "atol": 0}),
    (FAILS, bfloat(1.0078125), bfloat(1), {"rtol": 0, "atol": 0.0078}),
    (PASSES, half(60000), half(-60000), {"rtol": 0, "atol": 2e5}),
    (PASSES, np.array([1.7e308]), np.array([-1.7e308]), {"rtol": 2, "atol": 0}),
    (FAILS, np.array([1.7e308]), np.array([-1.7e308]), {"rtol": 1.9, "atol": 0}),
    (FAILS, tensor([inf]), tensor([-inf]), {"rtol": inf, "atol": inf}),
    (FAILS, tensor([1.0]), tensor([inf]), {"rtol": 1, "atol": 1}),
    (PASSES, tensor([5.0, inf]), tensor([0.0, inf]), {"rtol": inf, "atol": inf}),
    *((PASSES, tensor([1.0, 2]).to(f8), tensor([1.0, 2.5]).to(f8), {"rtol": 0.2, "atol": 0}) for f8 in float8_types()),
    *((FAILS, tensor([1.0, 2]).to(f8), tensor([1.0, 2.01]), {}) for f8 in float8_types()),
    # Literals
    (FAILS, tensor([1, 2]), [1.9, 2.9], {}),
    (FAILS, [1.9, 2.9], tensor([1, 2]), {}),
    (FAILS, True, 7, {}),
    (FAILS, tensor([True]), [7], {}),
    (FAILS, tensor(7), True, {}),
    (PASSES, tensor(1), True, {}),
    (FAILS, True, False, {"rtol": 1, "atol": 1}),
    (FAILS, tensor([255], dtype=torch.uint8), [-1], {}),
    (FAILS, half(2048), [2049], EXACT),
    (FAILS, half(inf), [1e10], {}),
    (FAILS, tensor([]), 1.0, {}),
    (FAILS, tensor(1.0), tensor([]), {}),
    (PASSES, tensor([]), [], {}),
    (FAILS, torch.empty(0, 3), [], {}),
    (PASSES, tensor(0.1), 0.1, {}),
    (PASSES, tensor([[0.1, 2], [3, 4]]), ([0.1, 2], range(3, 5)), {}),
    (PASSES, tensor([[1.0, 2], [3, 4]]), [tensor([1.0, 2]), np.array([3, 4])], {}),
    (PASSES, tensor([1.0, 2]), [tensor(1.0), np.float32(2)], {}),
    (FAILS, tensor([[1, 2], [3, 4]]), [[1, 2], [3]], {}),
    (FAILS, tensor([1, 2]), [[1, 2]], {}),
    (FAILS, tensor([1, 2]), ["1", "2"], {}),
    (PASSES, tensor([2**64 - 1, 0], dtype=torch.uint64), [2**64 - 1, 0], {}),
    (FAILS, tensor([2**62, 0]), [2**62 + 1, 0.0], {}),
    (PASSES, tensor([2**62 + 1, 0]), [2**62 + 1, 0.0], {}),
    (FAILS, tensor([1.0, inf]), [1, 10**5000], {}),
    # Numbers
    (FAILS, 10**5000 + 2, 10**5000, {"rtol": 0, "atol": 1}),
    (PASSES, 10**5000 + 2, 10**5000, {"rtol": 1e-300, "atol": 0}),
    (FAILS, 10**400, inf, {}),
    (FAILS, True, 10**5000, {}),
    (FAILS, None, 10**5000, {}),
    (FAILS, 10**400, 1j, {}),
    (PASSES, Fraction(1, 3), 1 / 3, {}),
    (FAILS, Fraction(1, 3), 1 / 3, EXACT),
    (PASSES, decimal.Decimal("0.5"), 0.5, EXACT),
    (PASSES, Level.HIGH, np.int8(3), {}),
    (PASSES, np.float32(1.5), 1.5 + 0j, {}),
    # Arrays
    (PASSES, tensor([3, 2, 1]), np.array([1, 2, 3])[::-1], {}),
    (PASSES, np.array([1.5, 2], ">f4"), np.array([1.5, 2], "<f4"), {}),
    (FAILS, np.array([1, 2], ">i4"), np.array([1, 2], ">i4").view("<i4"), {}),
    (PASSES, np.broadcast_to(np.float16(2), (3, 3)), torch.full((3, 3), 2.0), {}),
    (PASSES, np.array(["a", "b"]), np.array(["a", "b"]), {}),
    (FAILS, np.array(["a", "b"]), ["a", "c"], {}),
    (PASSES, np.array([1, 2.0], object), tensor([1, 2]), {}),
    (PASSES, np.array([1, 2], np.longdouble), np.array([1, 2], np.longdouble), {}),
    (FAILS, np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2]), {}),
    (PASSES, np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 9], mask=[0, 1]), {}),
    # Meta tensors
    (FAILS, torch.ones(2, device="meta"), torch.ones(2), {}),
    (FAILS, torch.ones(2, device="meta"), [1, 1], {}),
    (FAILS, torch.ones(2, device="meta"), torch.ones(3, device="meta"), {}),
    (PASSES, torch.ones(2, device="meta"), torch.zeros(2, device="meta"), {}),
    # Containers
    (PASSES, {"a": "x", "b": [None, half(1)]}, collections.OrderedDict(b=(None, half(1)), a="x"), {}),
    (FAILS, {"a": "x"}, {"a": "y"}, {}),
    (FAILS, {1: 1, "a": 2}, {2: 1, "b": 2}, {}),
    (FAILS, [1, 2], [1, 2, 3], {}),
    (FAILS, (torch.ones(1),), (torch.ones(1, 1),), {}),
    (FAILS, None, torch.ones(2), {}),
    (PASSES, Output(torch.ones(2), seconds=1), Output(torch.ones(2) + 1e-7, seconds=2), {}),
    (FAILS, Output(torch.ones(2)), Output(torch.zeros(2)), {}),
    (PASSES, Caseless("A"), Caseless("a"), {}),
    (PASSES, [Color.RED, {1, 2}, b"x", torch.half, int], [Color.RED, {2, 1}, b"x", torch.half, int], {}),
    (FAILS, Color.RED, Color.BLUE, {}),
    (FAILS, torch.half, torch.float, {}),
    (FAILS, b"a", b"b", {"rtol": 0, "atol": 5}),
    (PASSES, nested(100), nested(100), {}),
    # Misuse
    (ValueError, nested(102), nested(102), {}),
    (ValueError, holding_itself(), holding_itself(), {}),
    (ValueError, torch.ones(3), holding_itself(), {}),
    (ValueError, 1, 1, {"rtol": -1, "atol": 0}),
    (ValueError, torch.ones(1), torch.ones(1), {"rtol": 0, "atol": nan}),
    (TypeError, 1, 1, {"rtol": "0.1", "atol": 0}),
    (TypeError, 1, 1, {"rtol": 0, "atol": torch.ones(2)}),
    (PASSES, 1.0, 1.4, {"rtol": np.float32(0), "atol": tensor(0.5)}),
    (ValueError, 1, 1, {"equal_nan": "yes"}),
    (TypeError, torch.empty(2, dtype=torch.bits8), torch.empty(2, dtype=torch.bits8), {}),
    # Outliers
    (PASSES, tensor([1, 2, 9, 9]), tensor([1, 2, 3, 4]), {"outliers": 2}),
    (FAILS, tensor([1, 9, 9, 9]), tensor([1, 2, 3, 4]), {"outliers": 2}),
    (PASSES, torch.arange(10).clamp(min=3), torch.arange(10), {"outliers": 0.3}),
    (FAILS, torch.arange(10).clamp(min=3), torch.arange(10), {"outliers": 0.29}),
    (FAILS, tensor([1, nan, 3]), tensor([1.0, 2, 3]), {"outliers": 2}),
    (FAILS, tensor([9, 9]), tensor([1, 2]), {"outliers": 5}),
    (ValueError, 1, 1, {"outliers": 1.0}),
    (ValueError, 1, 1, {"outliers": -1}),
]


def numbered(rows):
    return pytest.mark.parametrize(("outcome", "actual", "expected", "options"), rows, ids=map(str, range(len(rows))))


@pytest.mark.parametrize("assertion", [loosely_close, loosely_equal, assert_allclose])
@numbered(EVERY_ASSERTION)
def test_every_assertion(assertion, outcome, actual, expected, options):
    expect(outcome, assertion, actual, expected, **options)


@numbered(
    [
        (FAILS, tensor([nan]), tensor([nan]), {}),
        (FAILS, [nan], [nan], {}),
        (PASSES, tensor([nan]), tensor([nan]), {"equal_nan": True}),
        (FAILS, torch.ones(1), torch.ones(1).double(), {}),
        (FAILS, [1], [1.0], {}),
        (FAILS, 1.0, 1.000001, {}),
        (PASSES, np.float32(1), np.float32(1.000001), {}),
        (FAILS, torch.ones(2), 1.0, {}),
        (FAILS, half(0.1), [0.1], EXACT),
        (PASSES, tensor([1000.001]), tensor([1000.0]), {"atol": 0}),
        (PASSES, tensor([1e-6]), tensor([0.0]), {"rtol": 0}),
        (PASSES, tensor([100 + 0.5j]), tensor([100 + 0j]), {"rtol": 0.01}),
        (FAILS, tensor([1 + 1j]), tensor([0j]), {"atol": 1.4}),
        (FAILS, torch.eye(2).to_sparse(), torch.eye(2), {}),
        (FAILS, torch.eye(2).T, torch.eye(2), {"check_stride": True}),
        (PASSES, np.eye(2, dtype="f").T, torch.eye(2).T, {"check_stride": True}),
        (TypeError, torch.nn.Parameter(torch.ones(1)), torch.ones(1), {"allow_subclasses": False}),
        (TypeError, object(), object(), {}),
        (TypeError, iter([1]), [1], {}),
        (TypeError, torch.ones(1), "1", {}),
        (TypeError, torch.ones(1), {"a": 1}, {}),
    ]
)
def test_assert_close(outcome, actual, expected, options):
    expect(outcome, assert_close, actual, expected, **options)


@numbered(
    [
        (PASSES, tensor([nan]), tensor([nan]), {}),
        (FAILS, (nan,), (nan,), {"equal_nan": False}),
        (FAILS, torch.ones(1), np.ones(1), {}),
        (PASSES, 1, 1.000001, {}),
        (PASSES, torch.ones(1, 1), 1, {}),
        (PASSES, tensor([True]), 1, {}),
        (ValueError, torch.ones(2), 1, {}),
        # A number takes the tolerances of the tensor or numpy scalar beside it.
        (FAILS, tensor(9e-6, dtype=torch.double), 0, {}),
        (FAILS, 0, np.array([[9e-6]]), {}),
        (FAILS, tensor([9e-6], dtype=torch.double), np.array([0.0], object), {}),
        (FAILS, [tensor(9e-6j, dtype=torch.cdouble)], [0.0], {}),
        (FAILS, tensor(10_000_000), 10_000_010.0, {}),
        (FAILS, np.int64(10_000_000), 10_000_010.0, {}),
        (PASSES, tensor(9e-6), 0, {}),
        (PASSES, half(0.1), 0.1, {}),
        (PASSES, np.float16(0.1), 0.1, {}),
        (PASSES, tensor(0.1).to(torch.float8_e4m3fn), 0.1, {}),
        (FAILS, half(0.1), 0.101, {}),
        (FAILS, half(0.1), 0.1, EXACT),
        (FAILS, half(inf), 1e10, {}),
        (PASSES, tensor(9e-6, dtype=torch.double), 0, {"atol_override": 1e-5}),
        (PASSES, half(0.1), [0.1], EXACT),
        (PASSES, torch.Size([2, 3]), [2, 3], {}),
        (PASSES, 1.5, 1.0, {"atol_override": 1.0}),
        (PASSES, tensor([3]), tensor([2]), {"rtol_override": 0.5}),
        (FAILS, 1.5, 1.0, {"atol_override": 1.0, **EXACT}),
        (PASSES, bfloat(101), bfloat(100), {"rtol_override": 1e-9}),
        (PASSES, torch.eye(2).to_sparse(), torch.eye(2), {}),
        (FAILS, torch.eye(2).to_sparse(), torch.eye(2), {"exact_layout": True}),
        (FAILS, torch.eye(2).T, torch.eye(2), {"exact_stride": True}),
        (FAILS, torch.eye(2).to_sparse()._coalesced_(False), torch.eye(2).to_sparse(), {"exact_is_coalesced": True}),
        (FAILS, object(), object(), {}),
        (FAILS, torch.ones(2), "1", {}),
        (FAILS, np.ones(2), "1", {}),
        (FAILS, "1", 1, {}),
        (FAILS, [1], np.float32(1), {}),
        (FAILS, np.ones(2), np.float32, {}),
        (PASSES, [np.ones(2), torch.ones(2), 1], [mock.ANY] * 3, {}),
        (PASSES, np.datetime64("2020"), np.datetime64("2020"), {}),
        (PASSES, np.str_("a"), "a", {}),
        (FAILS, [1], {0: 1}, {}),
        (PASSES, b"ab", [97, 98], {}),
        (PASSES, {"a": 1}.keys(), {"a"}, {}),
        (PASSES, torch.nn.ParameterList([torch.ones(2)]), [torch.ones(2)], {}),
        (PASSES, torch.nn.ParameterDict({"a": torch.ones(2)}), {"a": torch.ones(2)}, {}),
        (PASSES, torch.ones(2)._typed_storage(), torch.ones(2)._typed_storage(), {}),
        (FAILS, torch.ones(2)._typed_storage(), torch.zeros(2)._typed_storage(), {}),
        (PASSES, torch.ones(2).untyped_storage(), torch.ones(2).untyped_storage(), {}),
    ]
)
def test_assert_equal(outcome, actual, expected, options):
    expect(outcome, assert_equal, actual, expected, **options)


@numbered(
    [
        (PASSES, tensor([1.0001]), tensor([1.0]), {}),
        (FAILS, tensor([1.0002]), tensor([1.0]), {}),
        (PASSES, half(1.001), tensor([1.0], dtype=torch.double), {}),
        (FAILS, np.array([1.00002]), np.array([1.0]), {}),
        (FAILS, bfloat(1.0078125), bfloat(1), {}),
        (PASSES, bfloat(0.1), [0.1], {}),
        (PASSES, [1.0, 2.0], [1.00005, 2], {}),
        (FAILS, tensor([1 + 1e-7j]), tensor([1 + 0j]), {}),
        (FAILS, tensor([100 + 0.5j]), tensor([100 + 0j]), {"rtol": 0.01, "atol": 0}),
        (PASSES, tensor([1 + 1j]), tensor([0j]), {"rtol": 0, "atol": 1}),
        (PASSES, tensor([complex(2, nan)]), tensor([complex(2, nan)]), {}),
        (FAILS, tensor([complex(2, nan)]), tensor([complex(3, nan)]), {}),
        (PASSES, tensor([complex(2, nan)]), tensor([complex(nan, 3)]), {"equal_nan": "relaxed"}),
        (PASSES, complex(2, nan), complex(3, nan), {"equal_nan": "relaxed"}),
        (FAILS, tensor([nan]), tensor([nan]), {"equal_nan": False}),
        (FAILS, tensor([True]), tensor([False]), {"rtol": 1, "atol": 1}),
        (FAILS, torch.ones(2), torch.ones(1), {}),
        (ValueError, 1, 1, {"atol": 1}),
    ]
)
def test_assert_allclose(outcome, actual, expected, options):
    expect(outcome, assert_allclose, actual, expected, **options)


def test_a_tolerance_in_a_tensor_is_read_anew():
    atol = tensor(1.0)
    assert_close(1.5, 1.0, atol=atol)
    expect(FAILS, assert_close, 1.5, 1.0, atol=atol.zero_())


def test_file_check():
    FileCheck().check("a").check_not("c").run("a b")
    with pytest.raises(RuntimeError):
        FileCheck().check("c").run("a b")
