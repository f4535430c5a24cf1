import pytest
import torch
from torch.autograd.function import once_differentiable

from devtest import Bug, Input, Operator


def product(backward=None, jvp=None):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            ctx.save_for_forward(x, w)
            return x * w

    Product.backward = staticmethod(backward or right)
    if jvp:
        Product.jvp = staticmethod(jvp)
    return Operator(
        lambda x, w: Product.apply(x, w),
        lambda x, w: x * w,
        lambda n: dict(x=Input((n,), requires_grad=True), w=Input((n,), requires_grad=True)),
        sizes=dict(n=64),
    )


def right(ctx, dy):
    x, w = ctx.saved_tensors
    return dy * w, dy * x


def test_a_right_operator_passes_every_part():
    result = product(jvp=lambda ctx, dx, dw: dx * ctx.saved_tensors[1] + dw * ctx.saved_tensors[0]).check(
        aspects="gradients"
    )
    assert [coverage.status for coverage in result.values()] == ["passed"] * 4


def test_a_gradient_that_depends_on_another_being_wanted(finds):
    operator = product(lambda ctx, dy: right(ctx, dy) if ctx.needs_input_grad[0] else (None, None))
    assert "trying:  x frozen" in finds(operator, "gradients", Bug.WRONG_GRADIENT)


@pytest.mark.parametrize("condition", [lambda ctx, dy: dy.stride(0) == 0, lambda ctx, dy: not ctx.needs_input_grad[1]])
def test_a_first_order_backward_may_refuse_nothing(finds, condition):
    def backward(ctx, dy):
        if condition(ctx, dy):
            raise NotImplementedError("not this")
        return right(ctx, dy)

    assert "not this" in finds(product(backward), "gradients")


def test_a_result_that_gets_no_gradient(finds):
    class Two(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return x * 2, x * 3

        @staticmethod
        def backward(ctx, first, second):
            return first * 2 + second * 3

    operator = Operator(
        lambda x: Two.apply(x),
        lambda x: (x * 2, x * 3),
        lambda n: dict(x=Input((n,), requires_grad=True)),
        sizes=dict(n=8),
    )
    assert "a gradient for result[0] alone" in finds(operator, "gradients", Bug.EXCEPTION)


@pytest.mark.parametrize("is_told", [False, True])
def test_a_second_backward_is_right_or_raises(finds, status, is_told):
    def backward(ctx, dy):
        gradients, ctx.calls = right(ctx, dy), getattr(ctx, "calls", 0) + 1
        if ctx.calls > 1 and is_told:
            raise RuntimeError("only once")
        return tuple(each * ctx.calls for each in gradients)

    if is_told:
        assert "refused: a second backward (RuntimeError: only once)" in status(
            product(backward), "gradients_retained_graph"
        )
    else:
        finds(product(backward), "gradients_retained_graph")


@pytest.mark.parametrize("backward", [once_differentiable(right), torch.no_grad()(right)])
def test_a_backward_that_cannot_be_differentiated_is_a_refusal(status, backward):
    assert status(product(backward), "gradients_second_order").startswith("refused")


def test_a_second_derivative_that_silently_lacks_a_term(finds):
    operator = product(lambda ctx, dy: (dy * ctx.saved_tensors[1].detach(), dy * ctx.saved_tensors[0]))
    assert "second derivatives" in finds(operator, "gradients_second_order", Bug.WRONG_GRADIENT)


def test_forward_mode_is_right_or_refused(finds, status):
    assert status(product(), "gradients_forward_mode").startswith("refused")
    finds(product(jvp=lambda ctx, dx, dw: dx * ctx.saved_tensors[1]), "gradients_forward_mode", Bug.WRONG_GRADIENT)
