import math

import pytest
import torch

from devtest import Input
from devtest.checker.call import Call
from devtest.checker.inputs import patterns
from devtest.checker.inputs.sampling import Sampler

PLAIN = [value for value in vars(patterns).values() if isinstance(value, patterns.Pattern) and not value.special]
PLAIN += [*patterns.SPIKED, *patterns.SPIKED_MASKS, *patterns.LIMITS]
ALL = [*PLAIN, *patterns.with_special_values("x"), patterns.DENORMALS]


def sampler_of(constraint=None, **arguments):
    return Sampler(Call(print, None, torch.device("cpu"), arguments), 0, constraint)


def drawn(spec, pattern):
    values = sampler_of(x=spec).inputs(pattern, 1)["x"]
    assert values.dtype == spec.dtype and values.shape == spec.shape
    return values


@pytest.mark.parametrize(
    "dtype",
    [torch.float8_e4m3fn, torch.bfloat16, torch.half, torch.float, torch.double, torch.int8, torch.uint8, torch.int64],
    ids=str,
)
@pytest.mark.parametrize("dist", [None, "normal", " Uniform", 5])
def test_values_stay_in_range(dtype, dist):
    for low, high in [(0.7, None), (None, 3), (-1, 1), (0.3, 1.1), (100, 120), (-1e30, 1e30), (0, math.inf)]:
        for pattern in ALL:
            values = drawn(Input((9, 40), dtype, low=low, high=high, dist=dist), pattern).double()
            values = values[~values.isnan()] if pattern.special else values
            assert low is None or (values >= low).all(), (low, high, pattern.description)
            assert high in (None, math.inf) or (values < high).all(), (low, high, pattern.description)


@pytest.mark.parametrize("bounds", [{}, {"low": -2, "high": 3}, {"low": -2}])
@pytest.mark.parametrize("dtype", [torch.half, torch.int16], ids=str)
def test_signs(dtype, bounds):
    assert (drawn(Input(500, dtype, **bounds), patterns.POSITIVE) > 0).all()
    assert (drawn(Input(500, dtype, **bounds), patterns.NEGATIVE) < 0).all()


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint16, torch.int32, torch.int64, torch.uint64], ids=str)
def test_integers_reach_both_ends_of_their_range(dtype):
    values = drawn(Input(50, dtype), patterns.LARGE).tolist()
    assert (min(values), max(values)) == (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def test_special_values_come_only_on_request():
    for pattern in (pattern for pattern in PLAIN if pattern is not patterns.PAST_A_MASK):  # which half never gets
        assert drawn(Input(5000, torch.half), pattern).isfinite().all()
    values = torch.cat([drawn(Input(50), pattern) for pattern in ALL if pattern.special])
    tiny = (values != 0) & (values.abs() < torch.finfo().smallest_normal)
    assert values.isnan().any() and values.isposinf().any() and values.isneginf().any() and tiny.any()


@pytest.mark.parametrize("pattern", [patterns.ORDINARY, patterns.NEGATIVE, patterns.LARGE])
def test_a_distribution_holds_in_every_run(pattern):
    assert (drawn(Input(9, dist=1.5), pattern) == 1.5).all()
    assert drawn(Input(3, dist=lambda shape: [1, 2, 3]), pattern).tolist() == [1, 2, 3]
    assert abs(drawn(Input(2000, dist=torch.distributions.Normal(7, 0.1)), pattern).mean() - 7) < 0.02
    assert abs(drawn(Input(2000, dist="normal"), pattern).std() - 1) < 0.1
    assert abs(drawn(Input(2000, dist="uniform", low=2, high=4), pattern).mean() - 3) < 0.1


@pytest.mark.parametrize("pattern", ALL, ids=lambda pattern: pattern.description)
def test_no_pattern_changes_the_random_numbers_that_a_large_input_keeps(pattern):
    sampler = sampler_of(x=Input((300, 300)))
    first = sampler.inputs(patterns.ORDINARY, 0)["x"]
    before = first.clone()
    sampler.inputs(pattern, 1)
    assert torch.equal(first, before)


def test_a_large_input_is_the_same_on_any_number_of_threads(monkeypatch):
    spec = Input((2, 2**19 + 5))
    values = drawn(spec, patterns.ORDINARY)
    assert abs(values.std() - 1) < 0.01 and len(values.view(-1)[:: 2**19].unique()) == 3
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    with torch.inference_mode():
        assert torch.equal(drawn(spec, patterns.ORDINARY), values)


def test_inputs_of_one_shape_differ():
    values = sampler_of(a=Input(9), b=Input(9)).inputs(patterns.ORDINARY, 0)
    assert not torch.equal(values["a"], values["b"])


def test_a_constraint_sees_the_plain_values_and_cannot_change_given_data():
    given = Input.of(torch.zeros(2))

    def constraint(arguments):
        arguments["x"] = arguments["x"].double().clamp(max=arguments["limit"])
        arguments["given"] += 1

    values = sampler_of(constraint, x=Input(9), given=given, limit=-3).inputs(patterns.POSITIVE, 1)
    assert values["x"].tolist() == [-3] * 9 and values["x"].dtype == torch.float32
    assert values["given"].tolist() == [1, 1] and given.data.tolist() == [0, 0]
