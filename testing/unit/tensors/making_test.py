import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import devtest
from devtest import float8_types, get_all_dtypes, is_integral, make_non_contiguous, make_tensor
from devtest.tensors.formats import FLOAT_FORMATS, integer_range

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")
DTYPES = [*get_all_dtypes(include_complex32=True), *float8_types(), torch.uint16, torch.uint32, torch.uint64]
NARROW_FLOATS = [dtype for dtype in FLOAT_FORMATS if dtype.itemsize <= 2]


def drawn(dtype, size=2000, **options):
    made = make_tensor(size, dtype=dtype, device="cpu", generator=torch.Generator().manual_seed(0), **options)
    assert made.dtype == dtype
    return made.tolist()


def finite_values(dtype):
    bits = torch.arange(256**dtype.itemsize).to(torch.uint8 if dtype.itemsize == 1 else torch.int16)
    values = bits.view(dtype).double().numpy()
    return np.unique(values[np.isfinite(values)])


def test_the_only_value_but_zero():
    assert set(drawn(torch.int32, low=-1, high=1, exclude_zero=True)) == {-1}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_no_zero(dtype):
    assert 0 not in drawn(dtype, low=0, high=2, exclude_zero=True)


@pytest.mark.parametrize("dtype", [torch.uint64, torch.int64, torch.uint32, torch.int32, torch.int8], ids=str)
def test_the_full_range_is_covered_evenly(dtype):
    held = integer_range(dtype)
    span = held.stop - held.start
    quarters = np.bincount([(x - held.start) * 4 // span for x in drawn(dtype, low=-math.inf, high=math.inf)])
    assert len(quarters) == 4 and quarters.min() > 420
    assert set(drawn(dtype, low=held.stop - 3, high=held.stop)) == set(range(held.stop - 3, held.stop))


def test_a_wide_range_has_no_modulo_bias():
    assert 600 < sum(x < 2**62 for x in drawn(torch.uint64, low=0, high=3 * 2**62)) < 730


EDGES = [0, 0.7, 0.9, 1, -1, 1e-3, 1e-8, 5e-324, 2**53 + 1, 2**63, -(2**63), 2**64, 65504, 448, 1e308, 10**400]
BOUNDS = st.sampled_from([*EDGES, math.inf, -math.inf]) | st.floats(allow_nan=False) | st.floats(-3, 3)


@settings(derandomize=True, database=None, deadline=None, max_examples=600)
@given(
    st.sampled_from([*DTYPES, torch.float8_e8m0fnu]),
    st.lists(BOUNDS, min_size=2, max_size=2, unique=True),
    st.booleans(),
)
def test_values_lie_in_the_range_or_it_holds_none(dtype, bounds, exclude_zero):
    low, high = sorted(bounds)
    try:
        values = drawn(dtype, 200, low=low, high=high, exclude_zero=exclude_zero)
    except ValueError:
        assert not any(low <= x < high and (x or not exclude_zero) for x in candidates(dtype, low))
    else:
        parts = [part for x in values for part in ((x.real, x.imag) if dtype.is_complex else (x,))]
        assert all(low <= part < high and math.isfinite(part) for part in parts)
        assert not (exclude_zero and 0 in values)


def candidates(dtype, low):
    """Values of the dtype, among them the two least that are at least `low`."""
    if is_integral(dtype):
        held = integer_range(dtype)
        least = math.ceil(min(max(low, held.start), held.stop))
        return [x for x in (least, least + 1) if x in held]
    real = dtype.to_real()
    if real.itemsize <= 2:
        return finite_values(real).tolist()
    limit = torch.finfo(real).max
    nearest = torch.tensor(float(min(max(low, -limit), limit)), dtype=real)
    above = nearest.nextafter(nearest.new_tensor(limit))
    return [nearest.item(), above.item(), above.nextafter(nearest.new_tensor(limit)).item()]


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_spacing_is_the_gap_to_the_next_value(dtype):
    values = finite_values(dtype)
    values = values[values >= 0]
    assert [FLOAT_FORMATS[dtype].spacing(x) for x in values[:-1]] == np.diff(values).tolist()


@pytest.mark.parametrize(("dtype", "low", "high"), [(torch.bfloat16, 0.7, 0.9), *((f8, 0, 1) for f8 in float8_types())])
def test_rounding_does_not_leave_the_range(dtype, low, high):
    inside = [x for x in finite_values(dtype) if low <= x < high]
    values = drawn(dtype, low=low, high=high)
    assert inside[0] <= min(values) and max(values) == inside[-1]


@pytest.mark.parametrize("dtype", get_all_dtypes(), ids=str)
def test_the_same_tensors_as_torch(dtype):
    layouts = [{}, {"noncontiguous": True}, {"memory_format": torch.channels_last}]
    ranges = [{}, {"low": 0, "high": 4}, {"low": -0.5}]
    for layout, bounds, flag in itertools.product(layouts, ranges, [False, True]):
        flags = {"exclude_zero": flag, "requires_grad": flag and not is_integral(dtype)}
        made = []
        for make in (make_tensor, torch.testing.make_tensor):
            torch.manual_seed(0)
            made.append(make((2, 3, 4, 5), dtype=dtype, device="cpu", **layout, **bounds, **flags))
        ours, theirs = made
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_stride=True)
        assert (ours.requires_grad, ours.is_leaf) == (theirs.requires_grad, True)


def test_shapes_and_bounds_as_people_give_them():
    for shape, wanted in [((), ()), (((),), ()), (([2, 0],), (2, 0)), ((np.int64(2), 1), (2, 1))]:
        for dtype in (torch.float8_e5m2, torch.complex64, torch.uint64):
            for device in ("cpu", "meta"):
                options = {"high": math.inf, "noncontiguous": True, "exclude_zero": True}
                assert make_tensor(*shape, dtype=dtype, device=device, **options).shape == wanted
    assert set(drawn(torch.int8, low=torch.tensor(1), high=Fraction(5, 2))) == {1, 2}
    assert set(drawn(torch.float32, low=0.1, high=0.1)) == {np.float32(0.1).item()}


def test_a_generator_leaves_the_global_stream_alone():
    before = torch.get_rng_state()
    assert all(drawn(dtype, high=math.inf) == drawn(dtype, high=math.inf) for dtype in DTYPES)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (ValueError, {"low": 2, "high": 1}),
        (ValueError, {"low": math.nan}),
        (TypeError, {"low": "1"}),
        (TypeError, {"dtype": "float32"}),
        (TypeError, {"dtype": torch.qint8}),
        (ValueError, {"dtype": torch.int8, "low": 1, "high": 1}),
        (ValueError, {"dtype": torch.int8, "requires_grad": True}),
        (ValueError, {"dtype": torch.bool, "high": 1, "exclude_zero": True}),
        (ValueError, {"noncontiguous": True, "memory_format": torch.contiguous_format}),
    ],
)
def test_bad_arguments(error, options):
    with pytest.raises(error):
        make_tensor(2, **{"dtype": torch.float32, "device": "cpu", **options})


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0), (1, 1), (2,), (1, 5), (5, 1), (2, 3, 4)], ids=str)
def test_make_non_contiguous(shape):
    for dtype in DTYPES:
        source = make_tensor(shape, dtype=dtype, device="cpu", requires_grad=not is_integral(dtype))
        copy = make_non_contiguous(source)
        devtest.assert_close(copy, source, rtol=0, atol=0)
        assert copy.is_contiguous() == (source.numel() < 2)
        assert not copy.requires_grad
        assert copy.untyped_storage() is not source.untyped_storage()


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (TypeError, {"generator": 0}),
        (TypeError, {"low": torch.tensor([1, 2])}),
        (ValueError, {"memory_format": torch.channels_last}),
    ],
)
def test_a_wrong_argument_is_named(error, options):
    with pytest.raises(error, match=r"generator|low|channels_last"):
        make_tensor(2, dtype=torch.float32, device="cpu", **options)


def test_a_shape_may_be_a_vector():
    assert make_tensor(torch.tensor([2, 3]), dtype=torch.float32, device="cpu").shape == (2, 3)
