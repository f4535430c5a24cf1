import types

import numpy as np
import pytest
import torch

from devtest import Bug, Checker, CheckFailure, Input, Output, UsageError, Workspace

X, HALF, BYTES = Input((5, 7)), Input((5, 7), torch.half), Input((5, 7), torch.int8)


def verdict(op, reference, *args, **kwargs):
    try:
        Checker(op, reference, probes=["values", "layouts"]).check(*args, **kwargs)
    except CheckFailure as failure:
        return failure.kind
    return None


@pytest.mark.parametrize(
    ("op", "reference", "x", "returns"),
    [
        (lambda x: x.exp().half(), torch.exp, Input(9, high=5), torch.half),
        (lambda x: x.float().neg(), torch.neg, HALF, torch.float),
        (lambda x: x.neg().half(), lambda x: -x.numpy(), X, torch.half),
        (lambda x: x.argmax(1).float(), lambda x: x.argmax(1), X, torch.float),
        (lambda x: x.round().int(), lambda x: x, Input(9, low=-9, high=9), torch.int32),
        (lambda x: x.sum(1, dtype=torch.int8), lambda x: x.sum(1), BYTES, torch.int8),
        (lambda x: (x.amax(1).float(), x.argmax(1)), lambda x: x.max(1), Input((5, 2), torch.half), torch.float),
        (lambda x: (-x, x.float()), lambda x: (-x, x + 0), HALF, (None, torch.float)),
        (lambda x: (-x, x.float()), lambda x: (-x, x + 0), HALF, {"result[1]": torch.float}),
    ],
)
def test_another_dtype_than_the_references_must_be_declared(op, reference, x, returns):
    assert verdict(op, reference, x) is Bug.WRONG_DTYPE
    assert verdict(op, reference, x, returns=returns) is None


@pytest.mark.parametrize(
    ("op", "reference", "x"),
    [
        (lambda x: x * x, lambda x: x * x, BYTES),
        (lambda x: x.argmax(1).byte(), lambda x: x.argmax(1), X),
        (lambda x: x.floor().int(), torch.floor, Input(9, low=-9, high=9)),
        (lambda x: x.float().sum(), lambda x: x.float().sum(), HALF),
        (lambda x: x.float().sum(), lambda x: x.numpy().astype(np.float64).sum(), HALF),
        (lambda x: x.amax().item(), torch.amax, X),
        (torch.neg, lambda x: -x.double(), HALF),
    ],
)
def test_a_dtype_that_the_reference_allows(op, reference, x):
    assert verdict(op, reference, x) is None


def test_a_declared_dtype_is_required():
    assert verdict(torch.neg, torch.neg, X, returns=torch.half) is Bug.WRONG_DTYPE


def test_a_large_result_has_its_dtype_checked_too():
    assert verdict(lambda x: x.neg().half(), torch.neg, Input(2**16)) is Bug.WRONG_DTYPE
    long_half = Input(2**16, torch.half)
    assert verdict(torch.neg, lambda x: -x.to(torch.promote_types(x.dtype, torch.float)), long_half) is Bug.WRONG_DTYPE


@pytest.mark.parametrize(
    ("returns", "message"),
    [("half", "returns is a torch.dtype"), ((None, None), "names 2 dtype"), ({"reslt": None}, "Did you mean")],
)
def test_a_mistake_in_returns(returns, message):
    with pytest.raises(UsageError, match=message):
        verdict(torch.neg, torch.neg, X, returns=returns)


@pytest.mark.parametrize(
    "op",
    [
        torch.Tensor.float,
        lambda x: x.T.contiguous(),
        lambda x: x.reshape(-1),
        lambda x: x.chunk(2),
        lambda x: (x + 1,) * 2,
    ],
)
def test_memory_may_be_shared_where_the_references_is(op):
    assert verdict(op, op, X) is None


def test_an_input_that_is_scratch_may_hold_the_result():
    assert verdict(torch.neg_, torch.neg, Input((5, 7), overwritten_in="forward")) is None


class Wrapped:
    def __init__(self, tensor):
        self.tensor = tensor


@pytest.mark.parametrize("wrap", [Wrapped, lambda x: types.SimpleNamespace(a=[x]), lambda x: iter([x])])
def test_a_tensor_inside_a_result_is_judged(wrap):
    def op(x, out):
        return wrap(out.copy_(x) * 5)

    assert verdict(op, lambda x: (x, 4 * x), X, Output((5, 7))) is Bug.WRONG_RESULT
    with pytest.raises(UsageError, match="1 new tensor"):
        verdict(op, lambda x: x, X, Output((5, 7)))


def test_a_result_may_not_lie_in_the_workspace():
    def op(x, work):
        return work.view(torch.float).view(5, 7).copy_(-x)

    assert verdict(op, torch.neg, X, Workspace(140)) is Bug.ALIASED_RESULT
    assert verdict(lambda x, work: op(x, work).clone(), torch.neg, X, Workspace(140)) is None


def test_a_returned_bool_is_0_or_1():
    assert verdict(lambda x: ((x > 0).byte() * 255).view(torch.bool), lambda x: x > 0, X) is Bug.WRONG_RESULT


def test_a_gradient_that_is_not_followed_is_listed():
    x = Input((5, 7), requires_grad=True)
    detached = Checker(lambda x: (-x, x.detach() * 2), lambda x: (-x, x * 2)).check(x)
    assert "the gradient through result[1]: only the reference's requires grad" in detached.skipped
    checker = Checker(lambda x: (-x, x * 2), lambda x: (-x, None), verify=lambda i, o: o["result[1]"] == 2 * i["x"])
    assert "the gradient through result[1]: the reference does not describe it" in checker.check(x).skipped
