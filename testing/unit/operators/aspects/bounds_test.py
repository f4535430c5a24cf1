import ctypes

import pytest
import torch

from devtest import Bug, Input, Operator, Output


def reading(place):
    """Reads one float at a distance from the tensor's start, and does nothing with it."""

    def op(x):
        ctypes.string_at(x.data_ptr() + 4 * place(x), 4)
        return x * 2

    return op


@pytest.mark.parametrize(
    ("place", "where"),
    [
        (lambda x: x.numel(), "past the end of x"),
        (lambda x: -1, "before the start of x"),
        (lambda x: x.numel() + 2000, "past the end, by more than 4,096 bytes, of x"),
        (lambda x: x.numel() - 1 + -x.shape[1] % 32, "past the end of x"),
    ],
)
def test_an_unused_read_fails_and_the_process_lives(declare, finds, place, where):
    assert where in finds(declare(reading(place)), "bounds", Bug.OUT_OF_BOUNDS_READ)


def test_a_read_of_the_last_vectors_padding_passes(declare, status):
    assert status(declare(reading(lambda x: x.numel() - 1 + -x.numel() % 4)), "bounds") == "passed"


@pytest.mark.parametrize("layouts", [None, ["contiguous"]])
def test_an_operator_that_needs_a_new_tensors_alignment_gets_it(declare, finds, status, layouts):
    def aligned(op):
        def call(x):
            if x.data_ptr() % 64 and layouts is None:
                raise ValueError("misaligned")
            return op(x) + x.data_ptr() % 64

        return call

    assert status(declare(aligned(lambda x: x * 2), spec=dict(layouts=layouts)), "bounds") == "passed"
    finds(declare(aligned(reading(torch.numel)), spec=dict(layouts=layouts)), "bounds", Bug.OUT_OF_BOUNDS_READ)


def test_an_output_is_watched_too(finds):
    def op(x, out):
        out.copy_(reading(torch.numel)(out).nan_to_num() * 0 + x)

    operator = Operator(op, lambda x: x, lambda n: dict(x=Input((n,)), out=Output((n,))), sizes=dict(n=64))
    assert "past the end of out" in finds(operator, "bounds")


def test_so_is_a_tensor_that_is_saved_for_the_backward_pass(declare, finds):
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(y := x.exp())
            return y

        backward = staticmethod(lambda ctx, dy: dy * reading(torch.numel)(*ctx.saved_tensors) / 2)

    operator = declare(lambda x: Exp.apply(x), lambda x: x.exp(), spec=dict(requires_grad=True))
    assert "past the end of a tensor that it saved" in finds(operator, "bounds", Bug.OUT_OF_BOUNDS_READ)


def test_a_sanitizer_takes_over(declare, status, monkeypatch):
    monkeypatch.setenv("DEVTEST_SANITIZER", "asan")
    assert status(declare(lambda x: x * 2), "bounds").startswith("not run: left out all of it, since asan")
