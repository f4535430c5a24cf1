import dataclasses

import pytest
import torch

from devtest import Bug, Checker, CheckFailure, InOut, Input, Output, UsageError

X, OUT = Input((5, 7)), Output((5, 7))


@dataclasses.dataclass
class Ends:
    low: torch.Tensor
    high: torch.Tensor


def verdict(op, reference, *args, **kwargs):
    try:
        Checker(op, reference, probes=["values"]).check(*args, **kwargs)
    except CheckFailure as failure:
        return failure.kind
    return None


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: [x], lambda x: {"inner": x}, lambda x: (torch.ones(2), x)], ids=range(4)
)
def test_dicts_pair_by_key(wrap):
    def reference(x):
        return wrap({"low": x - 1, "high": [x + 1, x + 2]})

    assert verdict(lambda x: wrap({"high": [x + 1, x + 2], "low": x - 1}), reference, X) is None
    assert verdict(lambda x: wrap({"high": [x - 1, x + 1], "low": x + 2}), reference, X) is Bug.WRONG_RESULT


def test_fields_are_keys():
    assert verdict(lambda x: Ends(x - 1, x + 1), lambda x: {"high": x + 1, "low": x - 1}, X) is None
    assert verdict(lambda x: Ends(x + 1, x - 1), lambda x: {"high": x + 1, "low": x - 1}, X) is Bug.WRONG_RESULT


@pytest.mark.parametrize("op", [lambda x: {"a": -x, "c": -x}, lambda x: {"a": -x}])
def test_other_keys_are_refused(op):
    with pytest.raises(UsageError, match=r"the keys \['a'\].*, but the reference \['a'\], \['b'\]\."):
        verdict(op, lambda x: {"a": -x, "b": -x}, X)


def test_a_dict_pairs_with_a_tuple_in_order():
    assert verdict(lambda x: {"b": x + 1, "a": -x}, lambda x: (x + 1, -x), X) is None
    assert verdict(lambda x: (x + 1, -x), lambda x: {"b": x + 1, "a": -x}, X) is None


def test_written_arguments_pair_by_key():
    def step(state, out):
        state["m"].add_(1), state["v"].neg_(), out.fill_(3)
        return {"norm": out.sum()}

    def reference(state):
        return {"norm": 105.0, "out": torch.full((5, 7), 3), "v": -state["v"], "m": state["m"] + 1}

    assert verdict(step, reference, {"m": InOut(9), "v": InOut(9)}, OUT) is None


def test_none_pairs_with_none():
    assert verdict(lambda x: (-x, None, x + 1), lambda x: (-x, None, x + 1), X) is None
    assert verdict(lambda x: (-x, None, x + 2), lambda x: (-x, None, x + 1), X) is Bug.WRONG_RESULT
    with pytest.raises(UsageError, match="returned 1 new tensor"):
        verdict(lambda x: (-x, None), lambda x: (-x, x + 1), X)
    with pytest.raises(UsageError, match=r"nothing judges result\[1\]"):
        verdict(lambda x: (-x, x + 1), lambda x: (-x, None), X)


def test_a_reference_that_works_in_place_may_return_nothing():
    def add(x, total, times=1):
        total.add_(x, alpha=times)

    assert verdict(add, add, X, torch.ones(5, 7)) is None
    assert verdict(lambda x, total: add(x, total, 2), add, X, torch.ones(5, 7)) is Bug.WRONG_RESULT


def test_attention_without_its_weights():
    module = torch.nn.MultiheadAttention(8, 2)
    assert verdict(module, module, *[Input((3, 8))] * 3, need_weights=False) is None


def test_labels_are_no_results():
    assert verdict(lambda x: {"y": -x, "path": "fused"}, lambda x: {"path": "plain", "y": -x}, X) is None


def test_a_nested_tensor_counts_as_its_parts():
    def op(x):
        return torch.nested.as_nested_tensor([-x, -x[:2]], layout=torch.jagged)

    assert verdict(op, op, X) is None
    assert verdict(op, lambda x: [-x, x[:2]], X) is Bug.WRONG_RESULT
