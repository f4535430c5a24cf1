"""What a comparison may cost on a GPU: launches, waits, bytes and memory, and the time predicted from them."""

import contextlib
import math

import pytest
import torch

from devtest import assert_allclose, assert_close
from devtest.compare.dense import masks
from devtest.compare.device import errors, fused, screen
from testing import device_costs

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf", "ignore::RuntimeWarning:triton")


def costs_of(actual, expected, assertion=assert_close, fails=False, **options):
    """Of the second call, since the first also checks the device's arithmetic."""
    actual, expected = actual.to(device_costs.device()), expected.to(device_costs.device())
    for _ in range(2):
        with device_costs.counting() as costs, pytest.raises(AssertionError) if fails else contextlib.nullcontext():
            assertion(actual, expected, **options)
    return costs


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def rounded_apart(size, dtype):
    expected = normal(size).to(dtype)
    return expected.nextafter(expected * 2) if dtype.is_floating_point and dtype.itemsize > 1 else expected, expected


@pytest.mark.parametrize(
    ("size", "dtype", "launches", "passes", "to_host", "ratio"),
    [
        (64, torch.float32, 1, 4, 512, 3.5),
        (64, torch.bfloat16, 1, 4, 256, 3.5),
        (64, torch.int32, 1, 4, 512, 1),
        (10**6, torch.float32, 2, 4, 8, 3),
        (10**6, torch.bfloat16, 5, 11, 8, 2),
        (10**6, torch.int32, 2, 2.5, 8, 1),
        (2**23, torch.int32, 2, 2.25, 8, 1),
    ],
    ids=str,
)
def test_a_pass_waits_once(size, dtype, launches, passes, to_host, ratio):
    pair = rounded_apart(size, dtype)
    costs = costs_of(*pair)
    assert (costs.launches, costs.synchronizations, costs.bytes_to_host) == (launches, 1, to_host)
    assert costs.device_bytes <= passes * pair[0].nbytes + 8
    assert costs_of(*pair, torch.testing.assert_close).seconds >= ratio * costs.seconds * 0.999


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda x: (x.nextafter(x * 2) * 1000, x * 1000), {}),
        (lambda x: (x.relu().log(),) * 2, {}),
        (lambda x: (x.log(),) * 2, {"equal_nan": True}),
        (lambda x: (x.log(),) * 2, {"equal_nan": True, "rtol": 0, "atol": 0}),
        (lambda x: (x.relu(),) * 2, {"atol": 0}),
        (lambda x: (x.bfloat16(), x.double()), {"check_dtype": False}),
        (lambda x: (x.byte() | 1, x.byte()), {"atol": 1}),
        (lambda x: (x.to(torch.float8_e5m2),) * 2, {}),
        (lambda x: (torch.complex(x, x) + 1e-6, torch.complex(x, x)), {}),
    ],
    ids=["large", "infinities", "NaNs", "equal NaNs", "zeros", "two dtypes", "off by one", "float8", "complex"],
)
def test_other_passes_need_no_float64(make, options):
    costs = costs_of(*make(normal(10**4)), **options)
    assert costs.launches <= 13 and costs.synchronizations <= 2 and costs.bytes_to_host <= 16


@pytest.mark.parametrize(
    ("wrong", "launches", "waits", "to_host"),
    [((500, 500), 30, 5, 2**13), (slice(None), 26, 6, 2**17), ((slice(None), slice(-3, None)), 37, 15, 2**17)],
    ids=["one", "all", "columns"],
)
def test_a_failure_brings_little_to_the_host(wrong, launches, waits, to_host):
    actual, expected = normal(1000, 1000), normal(1000, 1000)
    actual[wrong] = normal(1000, 1000, seed=1)[wrong]
    costs = costs_of(actual, expected, fails=True)
    assert costs.launches <= launches and costs.synchronizations <= waits and costs.bytes_to_host <= to_host


def test_the_kernel_reads_each_side_once_to_pass_and_twice_to_fail(interpreted_kernel, monkeypatch):
    monkeypatch.setattr(fused, "COMPILE_SECONDS", 0)
    actual, expected = rounded_apart(2**15, torch.bfloat16)
    costs = costs_of(actual, expected)
    assert (costs.operators, costs.synchronizations) == (["zero_", "judge_runs"], 1)
    assert costs.device_bytes < 2.01 * actual.nbytes and costs.peak_bytes <= 16
    costs = costs_of(actual + 1, expected, fails=True)
    assert costs.operators.count("judge_runs") == 2 and costs.launches <= 5 and costs.synchronizations <= 3


def with_nans(x):
    return x.masked_fill(x > 1, math.nan)


@pytest.mark.parametrize(
    ("make", "assertion"),
    [
        *(
            pytest.param(lambda x, dtype=dtype: with_nans(x).to(dtype), assert_close, id=str(dtype))
            for dtype in (torch.float8_e5m2, torch.bfloat16, torch.float64)
        ),
        pytest.param(lambda x: torch._neg_view(with_nans(x).double().T), assert_close, id="negated"),
        pytest.param(lambda x: (x * 99).long(), assert_close, id="int64"),
        pytest.param(lambda x: (x * 99).long().view(torch.uint64), assert_close, id="uint64"),
        pytest.param(lambda x: (x * 99).int(), lambda *pair: assert_close(*pair, rtol=0.013, atol=1), id="int32"),
        pytest.param(lambda x: with_nans(x).cdouble().conj(), assert_close, id="complex"),
        pytest.param(lambda x: x.cdouble(), assert_allclose, id="complex parts"),
    ],
)
def test_memory_is_bounded_and_the_data_stays(monkeypatch, make, assertion):
    scale = 64  # everything is so many times smaller
    for module in (errors, screen):
        monkeypatch.setattr(module, "MEMORY", 56 * 2**20 // scale)
    monkeypatch.setattr(masks, "_COUNTED_AT_ONCE", masks._COUNTED_AT_ONCE // scale)
    monkeypatch.setattr(masks, "_SMALL", masks._SMALL // 8)
    actual, expected = (make(normal(300, 500, seed=seed).to(device_costs.device())) for seed in (0, 1))
    with device_costs.counting() as costs, pytest.raises(AssertionError):
        assertion(actual, expected)
    assert costs.peak_bytes <= 62 * 2**20 / scale
    assert costs.bytes_to_host < actual.nbytes
