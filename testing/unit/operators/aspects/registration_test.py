import itertools

import pytest
import torch

from devtest import Bug

_numbers = itertools.count()


def registered(real, fake=None, schema="(Tensor x) -> Tensor"):
    name = f"op{next(_numbers)}"
    torch.library.define(f"operators_test::{name}", schema)
    torch.library.impl(f"operators_test::{name}", "cpu", real)
    if fake:
        torch.library.register_fake(f"operators_test::{name}", fake)
    return getattr(torch.ops.operators_test, name)


def double(x):
    return x.contiguous() * 2


def test_a_right_operator_passes(declare, status):
    assert status(declare(registered(double, lambda x: x.new_empty(x.shape))), "registration") == "passed"


@pytest.mark.parametrize(
    ("fake", "text"),
    [
        (lambda x: x.new_empty(x.shape[::-1]), "has the shape (33, 37), but its fake kernel says (37, 33)"),
        (lambda x: x.new_empty(x.shape, dtype=torch.half), "says torch.float16"),
        (lambda x: x.new_empty(x.shape[::-1]).t(), "has the strides (37, 1), but its fake kernel says (1, 33)"),
        (torch.empty_like, "x transposed"),
        (lambda x: x.new_empty(x.shape).squeeze(), "m=1"),
        (lambda x: x.no_such_method(), "raises AttributeError"),
    ],
)
def test_a_wrong_fake(declare, finds, fake, text):
    assert text in finds(declare(registered(double, fake)), "registration", Bug.WRONG_REGISTRATION)


def test_an_operator_inside_a_function_is_found(declare, finds):
    op = registered(double, torch.empty_like)
    finds(declare(lambda x: op(x) + 0), "registration", Bug.WRONG_REGISTRATION)


def test_an_operator_behind_a_function_and_a_class_is_found(declare, finds):
    op = registered(double, torch.empty_like)

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return op(x)

    def public(x):
        return Double.apply(x)

    finds(declare(lambda x: public(x)), "registration", Bug.WRONG_REGISTRATION)


def test_a_schema_that_hides_a_write(declare, finds):
    op = registered(lambda x: x.mul_(2).clone(), torch.empty_like)
    assert "test_schema" in finds(declare(lambda x: op(x.clone())), "registration", Bug.WRONG_REGISTRATION)


def test_no_fake_is_a_refusal(declare, status):
    assert "has no fake kernel" in status(declare(registered(double)), "registration")


def test_a_plain_function_makes_no_case(declare, status):
    assert status(declare(lambda x: torch.nn.functional.relu(double(x))), "registration").startswith("not applicable")
