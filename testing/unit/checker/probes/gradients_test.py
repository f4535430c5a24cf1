import pytest
import torch

from devtest import Bug, Checker, CheckFailure, Input

X = Input((5, 7), requires_grad=True)


def sine(keeps_in_ctx):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            (ctx if keeps_in_ctx else Sine).slope = x.cos()
            return x.sin()

        @staticmethod
        def backward(ctx, grad):
            return grad * (ctx if keeps_in_ctx else Sine).slope

    return Sine.apply


def test_what_the_backward_needs_must_outlive_another_call():
    assert Checker(sine(True), torch.sin).check(X).probes
    with pytest.raises(CheckFailure, match="wrong only with another call before the backward pass") as caught:
        Checker(sine(False), torch.sin).check(X)
    assert caught.value.kind is Bug.STALE_STATE


def test_the_path_for_inference_is_judged():
    class Linear(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) if torch.is_grad_enabled() else x @ self.weight.T

    with pytest.raises(CheckFailure, match=r"wrong only under torch.no_grad\(\)") as caught:
        Checker(Linear(7, 3), torch.nn.Linear(7, 3)).check(Input((5, 7)))
    assert caught.value.kind is Bug.WRONG_RESULT


def test_an_operator_may_need_gradients():
    def slope(x):
        return torch.autograd.grad(x.sin().sum(), x, create_graph=True)[0]

    assert "a call under torch.no_grad(): the operator raised" in str(Checker(slope, torch.cos).check(X).skipped)
