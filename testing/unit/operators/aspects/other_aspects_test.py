"""reruns, dtypes and errors."""

import itertools

import pytest
import torch

from devtest import Bug, Input


@pytest.fixture(autouse=True)
def no_interpreter(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)


def test_a_rare_wrong_call_at_a_size_that_fills_the_device(declare, finds):
    calls = itertools.count(1)
    operator = declare(lambda x: x * (2 + (len(x) > 1000 and next(calls) % 7 == 0)))
    assert "The same call was right" in finds(operator, "reruns", Bug.NONDETERMINISM)


def test_reruns_may_differ_by_rounding(declare, status):
    assert status(declare(lambda x: x[:, torch.randperm(x.shape[1])].sum(1), lambda x: x.sum(1)), "reruns") == "passed"


def test_an_undeclared_dtype_that_is_read_as_another(declare, finds):
    operator = declare(lambda x: x.view(torch.half).mul(2).to(x.dtype) if x.itemsize == 2 else x * 2)
    assert "the undeclared bfloat16" in finds(operator, "dtypes")


@pytest.mark.parametrize("op", [lambda x: x * {torch.float32: 2}[x.dtype], lambda x: x.float().mul(2).to(x.dtype)])
def test_an_undeclared_dtype_may_raise_anything_or_be_less_precise(declare, status, op):
    assert status(declare(op), "dtypes") == "passed"


def matrices_only(x):
    if x.ndim != 2:
        raise ValueError(f"x has {x.ndim} axes")
    return x * 2


def test_declared_errors_pass(declare):
    errors = [(dict(x=Input((3,))), ValueError, "1 axes"), (lambda m, n: dict(x=Input((m, n, 1))), ValueError)]
    assert declare(matrices_only, errors=errors).check(aspects="errors")["errors"].passed == 2


@pytest.mark.parametrize(
    ("error", "text"),
    [
        ((dict(x=Input((3, 3))), ValueError), "It should raise ValueError, but it raised nothing."),
        ((dict(x=Input((3,))), TypeError), "It should raise TypeError, but it raised ValueError: x has 1 axes"),
        ((dict(x=Input((3,))), ValueError, "shape"), "with a message that matches 'shape'"),
    ],
)
def test_a_missing_or_other_error_fails(declare, finds, error, text):
    assert text in finds(declare(matrices_only, errors=[error]), "errors", Bug.MISSING_ERROR)
