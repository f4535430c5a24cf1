"""compile, autocast and vmap."""

import pytest
import torch

from devtest import Bug, InOut, Input, Operator, Output


def test_compile_passes_a_right_operator(declare, status):
    assert status(declare(lambda x: x * 2, spec=dict(requires_grad=True)), "compile") == "passed"


def test_compile_finds_code_that_believes_a_wrong_fake(declare, finds):
    @torch.library.custom_op("operators_test::pad", mutates_args=())
    def pad(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.pad(x, (0, 1))

    def op(x):
        padded = pad(x)
        return padded.sum(1) / (padded.shape[1] - 1)

    pad.register_fake(torch.empty_like)
    assert "static shapes" in finds(declare(op, lambda x: x.mean(1)), "compile")


def test_compile_finds_a_size_that_is_taken_for_a_constant(declare, finds):
    widths = []

    @torch.compiler.assume_constant_result
    def width():
        return widths[-1]

    class Op:
        def __call__(self, x):
            torch.compiler.disable(widths.append)(x.shape[1])
            return x.sum(1) / width()

    assert "dynamic shapes" in finds(declare(Op(), lambda x: x.mean(1), name="mean"), "compile")


def linear(op):
    return Operator(
        op,
        lambda x, w: x @ w,
        lambda m, k: dict(x=Input((m, k), requires_grad=True), w=Input((k, 8), requires_grad=True)),
        sizes=dict(m=4, k=64),
    )


def test_autocast_may_lower_the_precision(status):
    assert status(linear(lambda x, w: x @ w), "autocast") == "passed"


def test_autocast_finds_a_backward_that_mixes_dtypes(finds):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x @ w

        backward = staticmethod(lambda ctx, dy: (dy @ ctx.saved_tensors[1].T, ctx.saved_tensors[0].T @ dy))

    finds(linear(lambda x, w: Product.apply(x, w)), "autocast", Bug.EXCEPTION)


def test_autocast_finds_a_kernel_that_reads_the_wrong_dtype(finds):
    def op(x, w):
        y = x @ w
        wrong = torch.bfloat16 if y.dtype == torch.half else torch.half
        return y if y.dtype == torch.float32 else y + y.detach().view(wrong).to(y.dtype) - y.detach()

    finds(linear(op), "autocast")


@pytest.mark.parametrize(
    ("rule", "is_right"),
    [
        (lambda x, axis: (x.movedim(axis, 0).cumsum(1), 0), True),
        (lambda x, axis: (x.cumsum(0), axis), False),
        (lambda x, axis: (x.cumsum(1), axis), False),  # right only with the batch in front
    ],
)
def test_a_vmap_rule(declare, finds, status, rule, is_right):
    class Scan(torch.autograd.Function):
        forward = staticmethod(lambda x: x.cumsum(0))
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        vmap = staticmethod(lambda info, axes, x: rule(x, *axes))

    operator = declare(lambda x: Scan.apply(x), lambda x: x.cumsum(0))
    assert status(operator, "vmap") == "passed" if is_right else finds(operator, "vmap")


def test_vmap_of_a_kernel_on_pointers_is_a_refusal(declare, status):
    assert status(declare(lambda x: x * 2 + 0 * x.data_ptr()), "vmap").startswith("refused")


def test_vmap_with_arguments_that_are_written_and_handed_back(status):
    operator = Operator(
        lambda x, y, out: (out.copy_(x + y), y.mul_(2)),
        lambda x, y: (y * 2, x + y),
        lambda n: dict(x=Input((n,)), y=InOut((n,)), out=Output((n,))),
        sizes=dict(n=8),
    )
    assert status(operator, "vmap") == "passed"
