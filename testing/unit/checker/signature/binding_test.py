import collections
import dataclasses
import types

import numpy as np
import pytest
import torch

from devtest import Bug, Checker, CheckFailure, InOut, Input, Output, UsageError, Workspace

X = Input((5, 7))
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    left: object
    right: object


class Holder:
    def __init__(self, left, right):
        self.left, self.right = left, right


def failure_of(op, reference, *args, **kwargs):
    with pytest.raises(CheckFailure) as caught:
        Checker(op, reference).check(*args, **kwargs)
    return caught.value


def test_the_reference_gets_the_positional_arguments_that_are_no_outputs():
    def op(out, x, work, scale, *, bias):
        out.copy_(x * scale + bias)

    arguments = (Output((5, 7)), X, Workspace(8), 3)
    assert Checker(op, lambda a, b, /, bias: a * b + bias).check(*arguments, bias=Input(7)).probes
    message = str(failure_of(op, lambda a, b, bias: a * b, *arguments, bias=1))
    assert "\nout[" in message
    assert "op(Output((5, 7), float32), Input((5, 7), float32), Workspace(8), 3, bias=1) on cpu" in message


@pytest.mark.parametrize(
    ("op", "reference", "name"),
    [
        (lambda *rows: rows[0].neg_(), lambda x: -x, "rows[0]"),
        (torch.neg_, lambda values: -values, "values"),
        (torch.neg_, torch.neg, "args[0]"),
        (torch.ops.aten.neg_, torch.neg, "self"),
    ],
)
def test_a_positional_argument_has_the_name_of_its_parameter(op, reference, name):
    assert f"The operator changed {name}." in str(failure_of(op, reference, X))


@pytest.mark.parametrize(
    ("make", "read", "name"),
    [
        (lambda a, b: [a, b], lambda x: x, "given[1]"),
        (lambda a, b: {"a": a, "more": (3, {7: b})}, lambda x: (x["a"], x["more"][1][7]), "given['more'][1][7]"),
        (Pair, lambda x: (x.left, x.right), "given.right"),
        (Record, lambda x: (x.left, x.right), "given.right"),
        (lambda a, b: types.SimpleNamespace(left=a, right=b), lambda x: (x.left, x.right), "given.right"),
        (Holder, lambda x: (x.left, x.right), "given.right"),
    ],
)
@pytest.mark.parametrize("right", [X, torch.randn(5, 7)], ids=["spec", "tensor"])
def test_tensors_are_found_inside_arguments(make, read, name, right):
    def add(given):
        return torch.add(*read(given))

    given = make(X, right)
    assert Checker(add, add).check(given).probes
    assert f"changed {name}." in str(failure_of(lambda given: read(given)[1].add_(read(given)[0]), add, given))
    assert read(given)[0] is X and read(given)[1] is right


def test_an_output_among_inputs_is_none_for_the_reference():
    seen = []
    checker = Checker(lambda io, more: io[1].copy_(io[0]), lambda io: seen.append(io[1]) or io[0])
    assert checker.check([X, Output((5, 7))], more=[Workspace(3)]).probes and set(seen) == {None}


def test_constraint_and_verify_get_the_arguments_in_their_structure():
    def positive(arguments):
        return {"xs": [x.abs() for x in arguments["xs"]]}

    def verify(inputs, outputs):
        return torch.allclose(outputs["result"], torch.cat(inputs["xs"]))

    assert Checker(lambda xs: torch.cat(xs).abs(), verify=verify, constraint=positive).check([X, X]).probes


def test_a_sweep_and_a_benchmark_take_positional_arguments():
    checker = Checker(torch.cat, torch.cat)
    assert checker.sweep(lambda n: ([Input(n), Input(2)],), n=[1, 5]) == 2
    assert checker.benchmark([X, X], min_run_time=0.01).median > 0


class TestPlainTensors:
    def test_each_side_gets_a_copy(self):
        total, seen = torch.zeros(7, 5).T, []

        def add(x, total):
            seen.append((total.dtype, total.stride(), float(total.sum())))
            total.add_(x)
            return x.sum()

        assert Checker(add, add).check(X, total).probes
        assert not total.any() and (torch.float32, (1, 5), 0) in seen and {each[2] for each in seen} == {0}

    def test_an_update_is_judged_though_the_operator_returns_nothing(self):
        def reference(x, total):
            return total.add_(x)

        assert (
            Checker(lambda x, total: reference(x, total) is None or None, reference).check(X, torch.ones(5, 7)).probes
        )
        assert "\ntotal[" in str(failure_of(lambda x, total: None, reference, X, torch.ones(5, 7)))

    def test_the_reference_gets_integers_as_they_are(self):
        def unpack(x, packed):
            return x * packed.view(torch.half).to(x.dtype)

        assert Checker(unpack, unpack).check(X, torch.rand(7).half().view(torch.uint8)).probes

    def test_one_that_is_passed_twice_stays_one(self):
        weight = torch.nn.Parameter(torch.randn(7))
        weight.factor = 2
        checker = Checker(lambda x, a, b: x * a * b * a.factor * (a is b), lambda x, a, b: x * a * b * 2)
        assert "upstream" in str(checker.check(X, weight, weight).probes) and weight.grad is None

    def test_it_is_guarded(self):
        def op(x, table):
            return x + table.as_strided((7,), (1,), table.storage_offset() + 1)

        assert failure_of(op, lambda x, table: x + 1, X, torch.ones(7)).kind is Bug.OUT_OF_BOUNDS_READ

    @pytest.mark.parametrize("given", [np.ones(3), torch.ones(3).to_sparse()], ids=["array", "sparse"])
    def test_what_cannot_be_guarded_must_not_change(self, given):
        def op(x, other):
            other *= 2
            return -x

        assert Checker(lambda x, other: -x, lambda x, other: -x).check(X, given).probes
        with pytest.raises(UsageError, match="changed other, which nothing judges"):
            Checker(op, lambda x, other: -x).check(X, given)
        assert given.sum() == 3

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
    def test_one_that_both_sides_close_over_is_refused(self, dtype):
        total = torch.zeros(5, 7, dtype=dtype)
        with pytest.raises(UsageError, match="to the same tensor"):
            Checker(lambda x: total.add_(3 * x), lambda x: total.add_(2 * x)).check(Input((5, 7), dtype))


def test_mistakes_in_the_arguments():
    endless = [X]
    endless.append(endless)
    for args, kwargs, message in [
        ((X,), {"x": X}, "x is given twice"),
        (([X, InOut],), {}, r"x\[1\]=InOut lacks its arguments"),
        ((endless,), {}, "holds itself"),
        ((X,), {"y": X}, "It gets x by position and y by keyword"),
    ]:
        with pytest.raises(UsageError, match=message):
            Checker(lambda x: x, lambda x: x).check(*args, **kwargs)
