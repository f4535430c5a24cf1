"""Tensors that an operator keeps in its arguments: in caches, optimizer states and the like."""

import collections

import numpy as np
import pytest
import torch

from devtest import Bug, Checker, CheckFailure, Input, UsageError

X = Input((5, 7))


class Plain:
    def __init__(self, inner):
        self.inner = inner


class Slotted:
    __slots__ = ("inner", "unset")
    __init__ = Plain.__init__


def failure_of(op, reference, *args):
    with pytest.raises(CheckFailure) as caught:
        Checker(op, reference).check(*args)
    return caught.value


@pytest.mark.parametrize(
    ("make", "read", "name"),
    [
        (lambda t: Plain([Plain(t)]), lambda c: c.inner[0].inner, "cache.inner[0].inner"),
        (Slotted, lambda c: c.inner, "cache.inner"),
        (lambda t: collections.deque([t], 3), lambda c: c[0], "cache[0]"),
        (lambda t: Plain(torch.nn.ParameterList([t]).requires_grad_(False)), lambda c: c.inner[0], "cache.inner.0"),
    ],
)
def test_an_update_deep_in_an_object_is_judged(make, read, name):
    def add(x, cache, times=1):
        read(cache).add_(x, alpha=times)
        return -x

    cache = make(torch.zeros(5, 7))
    assert Checker(add, add).check(X, cache).probes
    assert f"\n{name}[" in str(failure_of(lambda x, cache: add(x, cache, 2), add, X, cache))
    assert not read(cache).any()


def test_an_object_may_lead_back_to_itself():
    cache = Plain(torch.ones(7))
    cache.owner, cache.ring = Plain(cache), []
    cache.ring.append(cache.ring)
    assert Checker(lambda x, c: x * c.inner, lambda x, c: x * c.owner.inner.inner).check(X, cache).probes


def test_a_tensor_that_is_replaced_in_a_dict_is_judged():
    def step(x, state, decay=0.9):
        state["m"] = decay * state["m"] + x
        return -x

    def in_place(x, state):
        state["m"].mul_(0.9).add_(x)
        return -x

    state = {"m": (before := torch.ones(5, 7))}
    assert Checker(step, step).check(X, state).probes and Checker(in_place, step).check(X, state).probes
    for wrong in (lambda x, state: step(x, state, 0.5), lambda x, state: -x):
        assert "\nnew state['m'][" in str(failure_of(wrong, step, X, state))
    assert state["m"] is before and before.eq(1).all()


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_cache_that_grows_is_judged(requires_grad):
    def append(x, cache, order=1):
        cache.inner = torch.cat([cache.inner, x][::order])
        return -x

    x, cache = Input((5, 7), requires_grad=requires_grad), Plain(torch.ones(2, 7))
    assert Checker(append, append).check(x, cache).probes
    assert "\nnew cache.inner[" in str(failure_of(lambda x, cache: append(x, cache, -1), append, x, cache))
    assert failure_of(lambda x, cache: -x, append, x, cache).kind is Bug.WRONG_SHAPE
    assert cache.inner.shape == (2, 7)


def test_an_array_that_only_the_reference_changes_is_refused():
    def reference(x, counts):
        counts += 1
        return -x

    with pytest.raises(UsageError, match="the reference changed counts"):
        Checker(lambda x, counts: -x, reference).check(X, np.zeros(3))


def test_a_single_scale_of_one_is_varied():
    module = torch.nn.Identity()
    module.register_buffer("scale", torch.tensor(1.0))
    assert Checker(lambda m, x: x / m.scale, lambda m, x: x / m.scale).check(module, X).probes
    assert "m.scale varied" in str(failure_of(lambda m, x: x * m.scale, lambda m, x: x / m.scale, module, X))


class Average(torch.nn.Linear):
    def __init__(self, decay):
        super().__init__(7, 3)
        self.decay = decay
        self.register_buffer("mean", torch.zeros(7))

    def forward(self, x):
        self.mean.data = self.decay * self.mean + x.mean(0)
        self.weight.data = self.weight.data.clone()  # as an RNN packs its weights for cuDNN
        return super().forward(x)


def test_a_module_may_give_its_tensors_other_memory():
    assert Checker(Average(0.9), Average(0.9)).check(X).probes
    assert "\nmean[" in str(failure_of(Average(0.5), Average(0.9), X))


def test_an_input_keeps_its_strides():
    assert "moved x: it has other memory or strides" in str(failure_of(lambda x: -x.t_().T, torch.neg, Input((4, 4))))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("convert", [torch.jit.script, lambda module: torch.jit.trace(module, torch.ones(5, 7))])
def test_a_torchscript_module(convert):
    def make():
        return torch.nn.Sequential(torch.nn.Linear(7, 3), torch.nn.Tanh())

    assert Checker(convert(make()), make()).check(X).probes
    assert "\nresult[" in str(failure_of(convert(make()), make()[:1], X))
