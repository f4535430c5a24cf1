import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from devtest import Bug, Checker, CheckFailure, Input, UsageError
from devtest.checker.signature.attributes import pair_tensors

X = Input((5, 8), requires_grad=True)
IDS = Input((3, 5), torch.long, low=0, high=10)
MODULES = {
    "layers": (lambda: nn.Sequential(nn.Linear(8, 9), nn.LayerNorm(9)), X),
    "batch_norm": (lambda: nn.BatchNorm1d(8), X),
    "lstm_cell": (lambda: nn.LSTMCell(8, 8), X, (X, X)),
    "gru": (lambda: nn.GRU(8, 3), X),
    "sparse_embedding": (lambda: nn.Embedding(10, 6, sparse=True), IDS),
    "embedding_that_renormalizes": (lambda: nn.Embedding(10, 6, max_norm=1.0), IDS),
    "spectral_norm": (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(8, 5)), X),
}


def with_wrong_gradient(weight):
    return 2 * weight - weight.detach()


class Scale(nn.Module):
    def __init__(self, through=lambda weight: weight):
        super().__init__()
        self.weight, self.through = nn.Parameter(torch.randn(8)), through

    def forward(self, x):
        return x * self.through(self.weight)


class Recompute(torch.autograd.Function):
    """As in checkpointing, its backward pass fills the parameters' `.grad` itself."""

    @staticmethod
    def forward(ctx, module, x):
        ctx.module, ctx.x = module, x.detach().requires_grad_()
        return module(x)

    @staticmethod
    def backward(ctx, grad):
        with torch.enable_grad():
            ctx.module(ctx.x).backward(grad)
        return None, ctx.x.grad


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", MODULES)
def test_torchs_modules_pass_and_are_left_as_they_were(name):
    make, *arguments = MODULES[name]
    op, reference = make().bfloat16() if name == "layers" else make(), make()
    arguments = [Input((5, 8), torch.bfloat16)] if name == "layers" else arguments
    before = [(each, each.clone()) for module in (op, reference) for each in module.state_dict(keep_vars=True).values()]
    assert Checker(op, reference).check(*arguments).probes
    after = [each for module in (op, reference) for each in module.state_dict(keep_vars=True).values()]
    assert all(now is was and torch.equal(now, values) for now, (was, values) in zip(after, before, strict=True))
    assert all(each.grad is None for each in after)


@pytest.mark.parametrize(
    ("check", "name"),
    [
        (lambda m: Checker(m, Scale()).check(Input((5, 8))), "weight"),
        (lambda m: Checker(m.forward, lambda x: x * m.weight).check(x=X), "weight"),
        (lambda m: Checker(lambda layer, x: layer(x), lambda layer, x: x * layer.weight).check(m, X), "layer.weight"),
        (
            lambda m: Checker(lambda m, x: Recompute.apply(m, x), lambda m, x: x * m.weight).check(m, X),
            "m.weight",
        ),
    ],
)
def test_the_gradient_of_a_parameter_is_judged(check, name):
    assert check(Scale()).probes
    with pytest.raises(CheckFailure, match=rf"wrong gradient\n{name}\.grad\["):
        check(Scale(with_wrong_gradient))


def test_without_grad_mode_only_the_forward_is_checked():
    with torch.no_grad():
        assert Checker(Scale(with_wrong_gradient), Scale()).check(Input((5, 8))).probes


def test_a_module_with_no_backward():
    module = Scale(torch.detach)
    assert "no backward pass" in Checker(module, lambda x: x * module.weight).check(Input((5, 8))).skipped[0]
    with pytest.raises(CheckFailure) as caught:
        Checker(module, Scale()).check(Input((5, 8)))
    assert caught.value.kind is Bug.WRONG_GRADIENT


def test_a_gradient_that_nothing_judges_is_refused():
    module = nn.Linear(8, 3)
    wide = copy.deepcopy(module).double()
    with pytest.raises(UsageError, match="requires grad but is no argument"):
        Checker(lambda x: module(x), lambda x: wide(x)).check(X)
    with pytest.raises(UsageError, match="the reference gives weight no gradient"):
        Checker(module, lambda x: wide(x)).check(X)
    assert module.weight.grad is None and wide.weight.grad is None
    module.requires_grad_(False)
    assert Checker(lambda x: module(x), lambda x: wide(x)).check(X).probes
    assert Checker(module, lambda x: wide(x)).check(X).probes


def test_a_leaf_that_the_operator_makes_is_its_own_affair():
    assert Checker(lambda x: x + torch.zeros(8, requires_grad=True), lambda x: x + 0).check(X).probes


def test_a_buffer_that_only_the_operator_updates_fails():
    module = nn.BatchNorm1d(8, affine=False)
    with pytest.raises(CheckFailure, match="changed running_mean and running_var"):
        Checker(module, lambda x: F.batch_norm(x, None, None, training=True)).check(X)


def test_parameters_of_other_shapes_are_a_mistake():
    with pytest.raises(UsageError, match=r"parameters weight \(3, 8\), but the reference has weight \(3, 9\)"):
        Checker(nn.Linear(8, 3), nn.Linear(9, 3)).check(X)


def test_a_lazy_module_must_have_been_called():
    with pytest.raises(UsageError, match="weight has no shape yet"):
        Checker(nn.LazyLinear(3), nn.Linear(8, 3)).check(X)


def test_tensors_pair_by_name_then_by_value_then_in_order():
    a, b, c, d = (nn.Parameter(torch.randn(3)) for _ in range(4))
    ours = {"w1": a, "w2": b, "w3": c, "bias": d, "table": torch.ones(3)}
    theirs = {"bias": a, "up": c.double(), "first": nn.Parameter(-a), "second": nn.Parameter(-b), "cache": -a}
    assert pair_tensors(ours, theirs) == {"bias": "bias", "up": "w3", "first": "w1", "second": "w2"}
