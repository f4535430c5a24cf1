import functools

import pytest
import torch

from devtest.checker.signature.names import keywords_of, name_of, positional_names


@torch.library.custom_op("names_test::scale", mutates_args=())
def scale(x: torch.Tensor, factor: float, *, tolerance: float = 0) -> torch.Tensor:
    return x * factor


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor): ...


class Modern(torch.autograd.Function):
    @staticmethod
    def forward(x, factor): ...

    @staticmethod
    def setup_context(ctx, inputs, output): ...


class Layer(torch.nn.Module):
    def forward(self, x, factor): ...


@pytest.mark.parametrize(
    ("op", "name"),
    [
        (scale, "names_test::scale"),
        (torch.ops.names_test.scale, "names_test::scale"),
        (torch.ops.names_test.scale.default, "names_test::scale"),
        (Scale.apply, "Scale"),
        (Modern.apply, "Modern"),
        (Layer(), "Layer"),
        (Layer().forward, "Layer"),
        (functools.partial(lambda _, x, factor: x, 1), "op"),
    ],
)
def test_an_operator_and_its_parameters_go_by_their_names(op, name):
    assert (name_of(op), positional_names(op, 2)) == (name, ["x", "factor"])


def test_the_keywords_of_a_custom_op_come_from_its_schema():
    assert keywords_of(scale) == {"x", "factor", "tolerance"}
