import pytest
import torch

from devtest import Bug, Checker, CheckFailure, Input

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
CAUSAL = torch.ones(9, 9).tril()


def check(op, reference, dtype, seed=0):
    return Checker(op, reference, special_values=True, seed=seed).check(x=Input((4, 9), dtype))


def last_if_all_nan(x):
    weights = x.double().softmax(1)
    return weights.argmax(1).masked_fill(weights.isnan().all(1), 8)


RIGHT = {
    "skips_what_the_reference_multiplies_by_zero": (lambda x: x.cumsum(1), lambda x: x @ CAUSAL.T.to(x)),
    "selects_where_the_reference_multiplies": (lambda x: x.tril(), lambda x: x * CAUSAL[:4].to(x)),
    "picks_another_nan": (last_if_all_nan, lambda x: x.double().softmax(1).argmax(1)),
    "gives_the_limit": (lambda x: (x * x.sigmoid()).masked_fill(x == -torch.inf, 0), lambda x: x * x.sigmoid()),
    "relu_of_minus_zero": (lambda x: torch.where(x <= 0, 0, x), lambda x: torch.where(x < 0, 0, x)),
    "reciprocal": (lambda x: 1 / x, lambda x: 1 / x),
}

WRONG = {
    "loses_minus_zero": (lambda x: 1 / (x + 0.0), lambda x: 1 / x),
    "negates_by_subtraction": (lambda x: 0 - x, lambda x: -x),
    "abs_keeps_minus_zero": (lambda x: torch.where(x < 0, -x, x), lambda x: x.abs()),
    "sign_by_comparison": (lambda x: x < 0, lambda x: x.signbit() & ~x.isnan()),
    "relu_drops_nan": (lambda x: torch.where(x > 0, x, 0), lambda x: x.relu()),
    "maximum_drops_nan": (lambda x: x.where(~x.isnan(), -torch.inf).amax(1), lambda x: x.amax(1)),
    "argmax_drops_nan": (lambda x: x.where(~x.isnan(), -torch.inf).argmax(1), lambda x: x.argmax(1)),
    "nan_gives_no_index": (lambda x: x.argmax(1).masked_fill(x.isnan().any(1), -1), lambda x: x.argmax(1)),
    "nan_spreads": (lambda x: x * CAUSAL[:4].to(x), lambda x: x.tril()),
}


@DTYPES
@pytest.mark.parametrize("name", RIGHT)
def test_what_the_reference_decides_by_accident_is_left_open(name, dtype):
    for seed in range(3):
        assert check(*RIGHT[name], dtype, seed).probes


@DTYPES
@pytest.mark.parametrize("name", WRONG)
def test_the_rest_is_judged(name, dtype):
    assert Checker(*WRONG[name]).check(x=Input((4, 9), dtype)).probes
    with pytest.raises(CheckFailure) as caught:
        check(*WRONG[name], dtype)
    assert caught.value.kind is Bug.SPECIAL_VALUES
