import pytest
import torch

from devtest import Bug, Checker, CheckFailure, InOut, Input, Output, UsageError

X = Input((5, 7))


def squared(x):
    return x * x


def differentiable(forward, backward):
    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.detach()
            return forward(x)

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, ctx.x)

    return Function.apply


def failure_of(op, reference, *args, **kwargs):
    with pytest.raises(CheckFailure) as caught:
        Checker(op, reference).check(*args, **kwargs)
    return caught.value


def test_a_bug_that_the_tolerance_hides_at_first_is_not_blamed_on_other_data():
    failure = failure_of(torch.zeros_like, lambda x: x.softmax(0), Input(40_000), tolerance=1e-2)
    assert failure.kind is Bug.WRONG_RESULT and "wrong on ordinary values too" in str(failure)


def test_a_nan_is_no_matter_of_precision():
    def backward(grad, x):
        return grad[:, None] * x.sign().where(x.abs() < 4.9, torch.nan)

    x = Input((3, 70), requires_grad=True, low=-8)
    failure = failure_of(differentiable(lambda x: x.abs().sum(1), backward), lambda x: x.abs().sum(1), x)
    assert failure.kind is Bug.VALUE_RANGE and "largest at the ends" in str(failure)


def test_the_advice_on_a_backward_that_overwrites_makes_the_check_pass():
    into_input = differentiable(squared, lambda grad, x: x.data.mul_(2 * grad))
    assert 'overwritten_in="backward"' in str(failure_of(into_input, squared, Input(9, requires_grad=True)))
    assert Checker(into_input, squared).check(Input(9, requires_grad=True, overwritten_in="backward")).probes
    assert (
        Checker(into_input, lambda x: (x, x * x)).check(InOut(9, requires_grad=True, overwritten_in="backward")).probes
    )

    into_upstream = differentiable(squared, lambda grad, x: grad.contiguous().mul_(2 * x))
    assert "overwrites_upstream=True" in str(failure_of(into_upstream, squared, Input(9, requires_grad=True)))
    assert Checker(into_upstream, squared, overwrites_upstream=True).check(Input(9, requires_grad=True)).probes


def test_a_failed_comparison_inside_the_operator_is_no_refusal():
    def op(x):
        torch.testing.assert_close(x.stride(), (7, 1))
        return -x

    failure = failure_of(op, torch.neg, X)
    assert "This is no refusal" in str(failure) and not failure.is_refusal


def test_a_reduction_of_nothing_is_judged_on_something():
    assert failure_of(lambda x: 3 * x.sum(), torch.sum, Input(0)).kind is Bug.WRONG_RESULT
    assert Checker(lambda x: x.new_ones(()), torch.prod).check(Input(0)).skipped


def test_a_failed_check_of_integers_is_no_refusal():
    def op(x):
        if not torch.equal(out := x.as_strided((9,), (1,)).clone(), x):
            raise RuntimeError("wrong")
        return out

    assert failure_of(op, torch.clone, Input(9, torch.int32)).kind is Bug.EXCEPTION


def test_wrong_elements_are_placed_as_assert_close_places_them():
    def op(x):
        return x.index_fill(1, torch.arange(3, 64, 8), 0)

    assert "all in columns 3 to 59 in steps of 8." in str(failure_of(op, lambda x: x + 0, Input((30, 64))))


@pytest.mark.parametrize(
    ("reference", "has_hint"),
    [(lambda y: y, False), (lambda x: x + None, False), (lambda x: x @ x, False), (lambda x: x[torch.tensor(9)], True)],
)
def test_only_an_error_that_values_may_cause_gets_the_hint_on_valid_inputs(reference, has_hint):
    with pytest.raises(UsageError, match="the reference raised") as caught:
        Checker(torch.neg, reference).check(x=X)
    assert ("low=" in str(caught.value)) == has_hint


@pytest.mark.parametrize(
    "op",
    [lambda x, out: None, lambda x, out: out.zero_(), lambda x, out: out.copy_(x.view(0, 7))],
    ids=["writes_nothing", "clears", "raises"],
)
def test_an_operator_that_knows_that_its_input_is_empty_passes(op):
    assert "there are no elements" in Checker(op, lambda x: 2 * x).check(Input((0, 7)), Output((0, 7))).skipped[-1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: (X, Output((5, 7), may_alias="y")), "unknown input in may_alias of out"),
        (lambda: (X, Output((5, 7), torch.double, may_alias="x")), "its own shape and dtype"),
        (lambda: Input(3, overwritten_in="backwards"), "Did you mean 'backward'"),
        (lambda: InOut(3, overwritten_in="forward"), "is judged after the call"),
        (lambda: Input(3, defined=torch.ones(3)), "a bool mask"),
    ],
)
def test_a_mistake_in_a_spec(make, message):
    with pytest.raises(UsageError, match=message):
        Checker(lambda x, out: out.copy_(x), lambda x: x).check(*make())
