"""The aspect's logic, with a recording of torch's operators in the place of a CUDA graph."""

import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from devtest import Bug, CheckFailure
from devtest.checker.signature.trees import leaves
from devtest.operators.aspects import graph
from devtest.operators.tester import Tester


class Recording(TorchDispatchMode):
    def __init__(self, device):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        self.steps.append((func, args, kwargs or {}, func(*args, **kwargs or {})))
        return self.steps[-1][-1]

    def warm_up(self, invoke):
        return invoke()

    def capture(self, invoke):
        with self:
            return invoke(), self.replay

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, results in self.steps:
            for old, new in zip(leaves(results), leaves(func(*args, **kwargs)), strict=True):
                if not func.is_view and not func._schema.is_mutable:
                    old.data.copy_(new)


@pytest.fixture
def replayed(monkeypatch):
    monkeypatch.setattr(graph, "CudaGraph", Recording)
    return lambda operator: str(Tester(operator.declaration, "cpu", torch.float32, 1).run(graph.ASPECT, False))


def test_a_right_operator_passes_with_its_backward(declare, replayed):
    assert replayed(declare(lambda x: x.sin(), lambda x: x.sin(), spec=dict(requires_grad=True))) == "passed"


def test_a_backward_that_overwrites_its_arguments_is_left_out(declare, replayed):
    operator = declare(lambda x: x * 2, spec=dict(requires_grad=True, overwritten_in="backward"))
    assert replayed(operator) == "passed: left out the backward pass, since it overwrites its arguments"


def outside_the_graph(x):
    return torch.from_numpy(x.numpy() * 2)


def tagged_by_the_host():
    launches, tag, kept = itertools.count(1), torch.zeros(()), {}

    def op(x):
        launch, last = next(launches), kept.setdefault(x.shape, torch.zeros(x.shape))
        last.copy_(torch.where(tag == launch, last, x * 2))
        tag.fill_(launch)
        return last.clone()

    return op


@pytest.mark.parametrize("op", [outside_the_graph, tagged_by_the_host()])
def test_a_replay_that_is_stale(declare, replayed, op):
    with pytest.raises(CheckFailure, match=Bug.GRAPH_REPLAY):
        replayed(declare(op))


def test_an_operator_that_waits_for_the_device_refuses(declare, replayed):
    assert replayed(declare(lambda x: x * 2 + 0 * x.sum().item())).startswith("refused: capture (RuntimeError")


def test_there_is_no_graph_on_the_cpu(declare, status):
    assert status(declare(lambda x: x * 2), "graph") == "not applicable: cpu has no CUDA graphs"
