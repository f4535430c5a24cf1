import pytest
import torch

from devtest import Bug, Input, Operator


def test_a_dropped_nan(declare, finds):
    operator = declare(lambda x: x.nan_to_num(-1e30).amax(1), lambda x: x.amax(1))
    assert "is a number, although it depends on that input" in finds(operator, "nan", Bug.SPECIAL_VALUES)


def test_a_nan_that_only_the_merging_of_blocks_drops(declare, finds):
    def maximum(x):
        return x.amax(1) if x.shape[1] <= 1024 else x[:, :1024].amax(1).fmax(x[:, 1024:].amax(1))

    assert "n=1025" in finds(declare(maximum, lambda x: x.amax(1)), "nan")


def test_a_nan_that_leaks(declare, finds):
    operator = declare(lambda x: x * torch.ones_like(x).tril(), lambda x: x.tril())
    assert "is NaN, although it does not depend on that input" in finds(operator, "nan", Bug.SPECIAL_VALUES)


@pytest.mark.parametrize(
    ("op", "reference"),
    [
        (lambda x: x.tril(), lambda x: x * torch.ones_like(x).tril()),  # the reference's 0 x NaN is not demanded
        (lambda x: x.relu(), lambda x: torch.where(x > 0, x, 0)),
        (lambda x: x.nan_to_num(-1e30).argmax(1), lambda x: x.argmax(1)),  # nor its pick among NaNs
        (lambda x: x.nan_to_num(-1e30).topk(2), lambda x: x.topk(2)),
        (lambda x: (x > 0).sum(1), lambda x: (x > 0).sum(1)),
    ],
)
def test_what_is_the_kernels_choice_passes(declare, status, op, reference):
    assert status(declare(op, reference), "nan") == "passed"


@pytest.mark.parametrize("bad", [lambda n: -1, lambda n: n, lambda n: 2**31 - 1])
def test_an_index_out_of_range(declare, finds, bad):
    operator = declare(lambda x: x.argmax(1).masked_fill(x.isnan().all(1), bad(x.shape[1])), lambda x: x.argmax(1))
    assert "outside 0 to 36" in finds(operator, "nan", Bug.SPECIAL_VALUES)


def test_an_index_that_only_verify_judges_is_still_not_chosen_twice(finds):
    operator = Operator(
        lambda x: x.topk(2).indices * ~x.isnan().all(1, keepdim=True),
        None,
        lambda m, n: dict(x=Input((m, n))),
        sizes=dict(m=4, n=64),
        verify=lambda inputs, outputs: torch.equal(inputs["x"].gather(1, outputs["result"]), inputs["x"].topk(2)[0]),
    )
    assert "chosen twice" in finds(operator, "nan", Bug.SPECIAL_VALUES)


def test_a_nan_may_be_refused(declare, status):
    def op(x):
        assert not x.isnan().any(), "no NaN, please"
        return x * 2

    assert "no NaN, please" in status(declare(op), "nan")
