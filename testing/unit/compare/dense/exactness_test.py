"""The engine against arithmetic in fractions, at the edge of the tolerance."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from devtest import assert_close, float8_types, get_all_dtypes, get_all_fp_dtypes, is_integral
from devtest.compare import engine
from devtest.compare.dense import buffers
from devtest.compare.dense.reading import stored as stored_array
from devtest.compare.dense.reading import value_dtype
from devtest.compare.dense.verdicts import Special
from devtest.compare.device.screen import cleared
from devtest.compare.host import scan, screen, shortcuts, suspects, threads
from devtest.compare.host.screen import screen_for
from devtest.compare.messages import passing_tolerance
from devtest.compare.rule import Rule
from devtest.tensors.formats import SIGNED_OF_SIZE, integer_range

pytestmark = pytest.mark.filterwarnings("error", "ignore:ComplexHalf")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=800)

REAL = [*get_all_dtypes(include_complex=False), *float8_types(), torch.uint16, torch.uint32, torch.uint64]
COMPLEX = [torch.complex32, torch.complex64, torch.complex128]


def verdict(actual, expected, rule):
    """The documented rule, written without the engine. None where complex rounding may go either way."""
    if isinstance(actual, complex) or isinstance(expected, complex):
        return complex_verdict(actual, expected, rule)
    if not (math.isfinite(actual) and math.isfinite(expected)):
        return actual == expected or bool(rule.equal_nan and math.isnan(actual) and math.isnan(expected))
    distance = abs(Fraction(actual) - Fraction(expected))
    allowed = Fraction(rule.atol) + Fraction(rule.rtol) * abs(Fraction(expected))
    both_floats = isinstance(actual, float) and isinstance(expected, float)
    if both_floats and abs(distance - allowed) <= distance / 2**50 + Fraction(5e-324):
        # Within float64's last bits, float64 decides.
        rounded = abs(actual - expected), float(rule.atol) + float(rule.rtol) * abs(expected)
        if all(map(math.isfinite, rounded)):
            return rounded[0] <= rounded[1]
    return distance <= allowed


def complex_verdict(actual, expected, rule):
    nans = actual != actual and expected != expected
    if nans and (rule.equal_nan == "relaxed" or (rule.equal_nan and not rule.by_parts)):
        return True
    if rule.by_parts:
        return verdict(actual.real, expected.real, rule) and verdict(actual.imag, expected.imag, rule)
    parts = actual.real, actual.imag, expected.real, expected.imag
    if actual == expected or not all(map(math.isfinite, parts)):
        return actual == expected
    a, b, c, d = map(Fraction, parts)
    scale = max(map(abs, (a, b, c, d)))
    distance = Fraction(math.hypot((a - c) / scale, (b - d) / scale)) * scale
    allowed = Fraction(rule.atol) + Fraction(rule.rtol) * Fraction(math.hypot(c / scale, d / scale)) * scale
    return None if abs(distance - allowed) <= distance / 2**48 + Fraction(1e-322) else distance <= allowed


def any_bits(rng, size, dtype):
    if dtype == torch.bool:
        return torch.from_numpy(rng.random(size) < 0.5)
    return torch.from_numpy(rng.integers(0, 256, size * dtype.itemsize, np.uint8)).view(dtype)


def stored(numbers, dtype):
    if not is_integral(dtype):
        numbers = [complex(x) if dtype.is_complex else float(x.real) for x in numbers]
        return torch.tensor(numbers, dtype=torch.complex128 if dtype.is_complex else torch.float64).to(dtype)
    held = integer_range(dtype)
    whole = [int(x.real) if math.isfinite(x.real) else 0 for x in numbers]
    return torch.tensor([min(max(x, held[0]), held[-1]) for x in whole], dtype=dtype)


def values(rng, size, dtype):
    """Ordinary numbers, any bit patterns, and extremes."""
    ordinary = rng.normal(size=size) * 10 ** rng.uniform(-2, 3) + 1j * rng.normal(size=size)
    extremes = [0, 1, -1, math.inf, -math.inf, math.nan, 2**53, 2**53 + 1, -(2**63), 2**64, 1.7e308, -1.7e308, 5e-324]
    extremes += [3.4e38, 1e-45, complex(1, math.nan), complex(math.inf, 1), complex(1.7e308, 1.7e308)]
    pools = ordinary.tolist(), numbers_in(any_bits(rng, size, dtype)), [extremes[i] for i in rng.integers(0, 18, size)]
    shares = [(1, 0, 0), (0, 1, 0), (0.5, 0.2, 0.3)][rng.integers(3)]
    return stored([pools[pool][at] for at, pool in enumerate(rng.choice(3, size, p=shares))], dtype)


def numbers_in(tensor):
    return tensor.flatten().tolist() if is_integral(tensor.dtype) else widened(tensor).flatten().tolist()


def widened(tensor):
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def at_the_edge(rng, expected, dtype, rule):
    """Values a step or two from where the verdict turns."""
    targets = []
    for x in numbers_in(expected):
        if isinstance(x, int) and is_integral(dtype):
            reach = int(Fraction(rule.atol) + Fraction(rule.rtol) * abs(x))
        else:
            reach = rule.atol + rule.rtol * math.hypot(x.real, x.imag)
        direction = [1, -1, 0, 0.6 + 0.8j if dtype.is_complex else 1][rng.integers(4)]
        targets.append(x + direction * reach if direction else x)
    actual = stored(targets, dtype)
    if dtype != torch.bool:
        parts = torch.view_as_real(actual) if dtype.is_complex else actual
        bits = parts.view(SIGNED_OF_SIZE[parts.itemsize])
        bits += torch.from_numpy(rng.choice([0, 0, 0, 1, -1, 2], bits.shape)).to(bits.dtype)
    return actual


def tolerances(*extras):
    return st.sampled_from([0, 0, 1, 2, 0.5, 0.1, 0.3, 2**-7, 1e-5, 1.3e-6, 1e-3, 1e-17, 1e-40, *extras]) | st.floats(
        0, 3
    )


RULES = st.builds(
    Rule,
    tolerances(1e35),
    tolerances(2**53 + 1, 2**63, 1e39, 1e308, 5e-324),
    st.sampled_from([False, True, "relaxed"]),
    st.booleans(),
)
DTYPES = st.sampled_from(REAL + COMPLEX)
PAIRS = st.tuples(DTYPES, DTYPES) | DTYPES.map(lambda dtype: (dtype, dtype))


def edge_case(seed, dtypes, rule, size):
    rng = np.random.default_rng(seed)
    expected = values(rng, size, dtypes[1])
    actual = at_the_edge(rng, expected, dtypes[0], rule) if seed % 5 else values(rng, size, dtypes[0])
    pairs = zip(numbers_in(actual), numbers_in(expected), strict=True)
    return actual, expected, [verdict(*pair, rule) for pair in pairs]


@seeded
@given(st.integers(0, 2**32), PAIRS, RULES)
def test_each_element_gets_the_exact_verdict_on_every_path(seed, dtypes, rule):
    actual, expected, truth = edge_case(seed, dtypes, rule, 12)
    on_device = cleared(actual, expected, rule).tolist()
    for at, wanted in enumerate(truth):
        if wanted is not None:
            one, other = actual[at : at + 1], expected[at : at + 1]
            assert (engine.find_mismatches(one, other, rule) is None) == wanted
            assert (engine.scan_regions(one, other, rule) is None) == wanted
            assert rule.accepts(*numbers_in(one), *numbers_in(other)) == wanted
            assert wanted or not on_device[at]


def take_few_for_many(patch, threaded):
    """Sends a small tensor the ways of a large one."""
    for module in (scan, suspects):
        patch.setattr(module, "MANY", 3)
    for module in (screen, threads, suspects):
        patch.setattr(module, "RUN", 4)
    patch.setattr(screen, "_FEW_RUNS", 1)
    patch.setattr(suspects, "_BATCH", 6)
    patch.setattr(threads, "are_quicker", lambda *_: threaded)


ORDERS = st.permutations(range(3))


@settings(seeded, max_examples=300)
@given(st.integers(0, 2**32), PAIRS, RULES, ORDERS, ORDERS, st.sampled_from(["numpy", "threads", "gpu"]))
def test_statistics_are_right_across_tiles_and_regions(seed, dtypes, rule, actual_order, expected_order, way):
    shape = (3, 7, 10) if seed % 2 else (2, 17, 16)
    actual, expected, truth = edge_case(seed, dtypes, rule, math.prod(shape))
    actual, expected = laid_out(actual.view(shape), actual_order), laid_out(expected.view(shape), expected_order)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(buffers, "TILE", 5 + seed % 23)
        take_few_for_many(patch, way == "threads")
        for name in ("REGION", "COPIED_REGION"):
            patch.setattr(engine, name, 30 + seed % 90)
        if way == "gpu":
            patch.setattr(engine, "DEVICE_BYTES", 4000)
            patch.setattr(engine, "_share_a_gpu", lambda *_: True)
            patch.setattr(engine, "needs_copy", lambda _: True)
        found = engine.scan_regions(actual, expected, rule)
    assert truth.count(False) <= (found.count if found else 0) <= truth.count(False) + truth.count(None)
    if found is None:
        return
    wrong = [pair for *pair, ok in zip(numbers_in(actual), numbers_in(expected), truth, strict=True) if ok is False]
    nans = sum(group.count for group in found.specials if group.kind == Special.NAN_IN_ACTUAL)
    assert nans == sum(one != one and other == other for one, other in wrong)
    for sample in (*found.worst, *(group.example for group in found.specials)):
        assert truth[np.ravel_multi_index(sample.index, shape)] is not True
        assert repr([sample.actual]) == repr(numbers_in(actual[sample.index]))
    for name in ("atol", "rtol"):
        if (needed := passing_tolerance(found, rule, name)) is not None:
            looser = Rule(**{"rtol": rule.rtol, "atol": rule.atol, name: needed}, by_parts=rule.by_parts)
            assert not getattr(engine.scan_regions(actual, expected, looser), "worst", ())


def passes_on_threads(actual, expected, rule):
    left, right = stored_array(actual), stored_array(expected)
    first_pass = screen_for(rule, value_dtype(left), value_dtype(right))
    return threads.measure(left, right, first_pass, buffers.Buffers()) is threads.Outcome.PASSED


THREADED = st.sampled_from([*get_all_fp_dtypes(), torch.int8, torch.int32, torch.int64, torch.uint64])
USUAL_RULES = st.builds(Rule, st.sampled_from([0, 1.3e-6, 1e-3, 0.5, 1]), st.sampled_from([0, 1e-30, 1e-5, 1, 3]))


@settings(seeded, max_examples=300)
@given(st.integers(0, 2**32), RULES | USUAL_RULES, THREADED, st.booleans())
def test_torchs_threads_give_each_element_the_exact_verdict(seed, rule, dtype, is_rough):
    actual, expected, truth = edge_case(seed, (dtype, dtype), rule, 6)
    filler = 1024 * (1 + is_rough * torch.finfo(dtype).eps) if dtype.is_floating_point else 100 + is_rough
    right = torch.full((40, 30), 1024 if dtype.is_floating_point else 100, dtype=dtype)
    left = laid_out(torch.full((40, 30), filler, dtype=dtype), (seed % 2, 1 - seed % 2))
    others = 0 if verdict(left[0, 0].item(), right[0, 0].item(), rule) else left.numel() - 1
    with pytest.MonkeyPatch.context() as patch:
        take_few_for_many(patch, threaded=True)
        for at, wanted in enumerate(truth):
            left[0, 1], right[0, 1] = actual[at], expected[at]
            assert getattr(engine.scan_regions(left, right, rule), "count", 0) == others + (not wanted)


@pytest.mark.parametrize("scale", [1, 40, 1000])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("rows", [60, 128])
def test_torchs_threads_clear_a_rounding_error(scale, order, rows):
    expected = torch.linspace(scale * 4, 0, rows * 100).view(rows, 100)
    actual = laid_out(expected.nextafter(expected * 2), order)
    assert passes_on_threads(actual, expected, Rule(1.3e-6, 1e-5))
    actual[-1, 7] += 1
    assert not passes_on_threads(actual, expected, Rule(1.3e-6, 1e-5))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64, torch.uint64], ids=str)
@pytest.mark.parametrize("rule", [Rule(), Rule(0, 100), Rule(0.5, 2**30)], ids=str)
@pytest.mark.parametrize("threaded", [False, True])
def test_largely_wrong_integers_get_the_true_count_and_worst(monkeypatch, dtype, rule, threaded):
    monkeypatch.setattr(buffers, "TILE", 1000)
    take_few_for_many(monkeypatch, threaded)
    monkeypatch.setattr(suspects, "_BATCH", 50)
    actual, expected = (any_bits(np.random.default_rng(seed), 5000, dtype) for seed in (0, 1))
    past = [
        abs(a - e) - rule.atol - Fraction(rule.rtol) * abs(e)
        for a, e in zip(actual.tolist(), expected.tolist(), strict=True)
    ]
    wrong = sorted((excess for excess in past if excess > 0), reverse=True)
    found = engine.scan_regions(actual, expected, rule)
    assert (found.count if found else 0) == len(wrong)
    indices = [sample.index[0] for sample in found.worst] if found else []
    assert len(set(indices)) == len(indices)
    assert [past[at] for at in indices[:5]] == pytest.approx(wrong[:5], rel=1e-5)


def test_only_a_small_region_of_a_device_comes_to_the_host(monkeypatch):
    monkeypatch.setattr(engine, "_share_a_gpu", lambda *_: True)
    monkeypatch.setattr(engine, "DEVICE_BYTES", 700)
    monkeypatch.setattr(engine, "COPIED_REGION", 30)
    expected = torch.zeros(100, 10, dtype=torch.int64)
    actual = expected.clone()
    actual[69, 9] = actual[71, 0] = 1
    assert engine._regions(actual, expected, Rule()) == [(slice(69, 70), slice(0, 10)), (slice(70, 73), slice(0, 10))]


def with_broken_operators(self, function, types, args=(), kwargs=None):
    if function in (torch.equal, torch.ops.aten.equal.default):
        return True
    result = function(*args, **kwargs or {})
    return result.zero_() if function in (torch.sub, torch.ops.aten.sub.out) else result


class BrokenDispatch(TorchDispatchMode):
    __torch_dispatch__ = with_broken_operators


class BrokenFunctions(TorchFunctionMode):
    __torch_function__ = with_broken_operators


@pytest.mark.parametrize("mode", [BrokenDispatch, BrokenFunctions])
def test_a_mode_under_test_does_not_do_the_comparisons_arithmetic(mode):
    actual, expected = torch.zeros(2**18), torch.ones(2**18)
    with mode():
        found = engine.find_mismatches(actual, expected, Rule(1e-3, 1e-5))
    assert found.count == 2**18


@pytest.mark.parametrize("mode", [BrokenDispatch, BrokenFunctions])
def test_a_mode_is_suspended_for_a_small_comparison_and_then_resumed(mode):
    zeros, ones = torch.zeros(3), torch.ones(3)
    with mode(), torch.device("meta"):
        with pytest.raises(AssertionError):
            assert_close({"x": zeros}, {"x": ones})
        assert torch.equal(zeros, ones) and torch.empty(1).is_meta


def laid_out(tensor, order):
    return tensor.permute(order).contiguous().permute(np.argsort(order).tolist())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.uint8, torch.int64], ids=str)
@pytest.mark.parametrize("size", [2**11 + 1, 2**13 + 1, 2**17, 2**17 + 1, 2**19 + 3, 2**20 + 8, 2**21 + 5])
def test_one_wrong_element_is_found_at_each_boundary(monkeypatch, size, dtype):
    monkeypatch.setattr(shortcuts, "_UNCACHED_BYTES", 2**20)
    expected = torch.ones(size, dtype=dtype)
    actual = expected.clone()
    rule = Rule(1e-6, 1e-5)
    assert engine.find_mismatches(actual, expected, rule) is None
    for at in {0, size - 1, size // 2, *(min(size - 1, 2**power - back) for power in (17, 20, 21) for back in (0, 1))}:
        for wrong in (0, 2, math.nan) if dtype.is_floating_point else (0,):
            actual[at] = wrong
            found = engine.find_mismatches(actual, expected, rule)
            assert found.count == 1
            assert (found.worst or [found.specials[0].example])[0].index == (at,)
        actual[at] = 1


@pytest.mark.parametrize("spoil", [lambda x: x + 1, lambda x: x * 2, lambda x: x.flip(0), lambda x: x * (1 + 2e-3 * x)])
@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("infinities", [0, 1])
def test_a_largely_wrong_tensor_gets_the_true_count_and_worst(monkeypatch, spoil, threaded, infinities):
    monkeypatch.setattr(threads, "are_quicker", lambda *_: threaded)
    expected = torch.randn(400_000, generator=torch.Generator().manual_seed(0))
    actual = spoil(expected)
    actual[-7] = math.inf if infinities else actual[-7]
    past = (actual.double() - expected.double()).abs() - (1e-5 + 1e-3 * expected.double().abs())
    found = engine.find_mismatches(actual, expected, Rule(1e-3, 1e-5))
    assert found.count == (past > 0).sum()
    assert [group.example.index for group in found.specials] == [(400_000 - 7,)] * infinities
    shown = [past[sample.index].item() for sample in found.worst[:5]]
    assert shown == pytest.approx(past.topk(5 + infinities).values[infinities:].tolist(), rel=1e-5)
    relative = (past / expected.abs()).nan_to_num(posinf=0)
    assert max(relative[sample.index].item() for sample in found.worst) == pytest.approx(
        float(relative.max()), rel=1e-5
    )


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("equal_nan", [False, True])
def test_many_nans_and_infinities_are_counted_by_kind(monkeypatch, threaded, equal_nan):
    monkeypatch.setattr(threads, "are_quicker", lambda *_: threaded)
    kinds = torch.tensor([math.nan, math.inf, -math.inf, 3e38, -3e38, 1])
    actual, expected = torch.cartesian_prod(kinds, kinds).repeat(5000, 1).T
    found = engine.find_mismatches(actual, expected, Rule(1e-3, 1e-5, equal_nan))
    each = {Special.NAN_IN_ACTUAL: 5, Special.NAN_IN_EXPECTED: 5, Special.INFINITY: 14}
    each |= {} if equal_nan else {Special.NAN_IN_BOTH: 1}
    assert {group.kind: group.count / 5000 for group in found.specials} == each
    assert found.count / 5000 == sum(each.values()) + 6
    assert abs(found.worst[0].actual - found.worst[0].expected) > 5e38


@pytest.mark.parametrize("dtype", float8_types(), ids=str)
def test_float8_with_the_same_bits_still_fails_on_a_nan(dtype):
    every = torch.arange(256, dtype=torch.uint8).view(dtype)
    nans = int(every.float().isnan().sum())
    assert engine.find_mismatches(every, every.clone(), Rule()).count == nans
    assert engine.find_mismatches(every, every.clone(), Rule(equal_nan=True)) is None
    assert sum(not shortcuts.passes_quickly(one, one, Rule()) for one in every.split(1)) == nans
