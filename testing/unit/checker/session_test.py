import pytest
import torch

from devtest import Bug, Checker, CheckFailure, Input, UsageError
from devtest.checker.execution.executor import Setup
from devtest.checker.session import Probe


def ignores_strides(x):
    return x.as_strided(x.shape, (x.shape[1], 1)) * 2


def check(op, probes):
    return Checker(op, lambda x: 2 * x, probes=probes).check(x=Input((5, 7)))


def test_only_the_chosen_probes_run():
    assert check(ignores_strides, ["values"]).probes
    with pytest.raises(CheckFailure) as caught:
        check(ignores_strides, " Layouts")
    assert caught.value.kind in (Bug.IGNORED_STRIDES, Bug.OUT_OF_BOUNDS_READ)


def test_the_first_call_is_always_judged():
    with pytest.raises(CheckFailure):
        check(lambda x: 3 * x, [])


def test_an_unknown_probe_is_a_mistake():
    with pytest.raises(UsageError, match="layouts"):
        check(ignores_strides, ["layout"])


def test_a_probe_may_choose_the_allocator_and_wrap_the_call():
    memory, seen = torch.empty(144, dtype=torch.uint8), []

    def wrapper(invoke, buffers):
        seen.append(buffers["x"].tensor().data_ptr())
        return invoke()

    setup = Setup(allocators={"x": lambda size, device: (memory, 0)}, wrapper=wrapper, note="no bands")
    result = check(lambda x: 2 * x, [Probe("mine", lambda session: session.require(session.first, setup))])
    assert seen == [memory.data_ptr()] and "no bands" in result.probes[-1]
