import pytest
import torch

from devtest import Bug, Checker, CheckFailure, Input, Output
from devtest.hardware import sanitizers


def test_under_a_bounds_checker_each_tensor_fills_its_allocation(monkeypatch):
    monkeypatch.setenv(sanitizers.VARIABLE, "asan")
    seen = set()

    def op(x, out):
        own = torch.empty_like(x)
        seen.update((each.untyped_storage().nbytes(), each.untyped_storage().resizable()) for each in (x, out, own))
        out.copy_(own.copy_(x))

    x, out = Input(35, layouts="contiguous"), Output(35, layouts="contiguous")
    assert Checker(op, lambda x: x).check(x, out).probes and seen == {(140, True)}
    assert Checker(lambda x, out: out.copy_(x), lambda x: x).check(Input((0, 3)), Output((0, 3))).probes
    with pytest.raises(CheckFailure) as caught:
        Checker(torch.empty_like, lambda x: x).check(x)
    assert caught.value.kind is Bug.UNWRITTEN_OUTPUT


def test_under_initcheck_the_first_run_writes_no_poison(monkeypatch):
    monkeypatch.setattr(sanitizers, "checks_initialization", lambda device_type: True)
    monkeypatch.setattr("devtest.checker.memory.guarded.empty", lambda size, dtype, _: torch.zeros(size, dtype=dtype))
    seen = []

    def op(x, out):
        seen.append((bool(out.isnan().any()), torch.empty(3).untyped_storage().resizable()))
        out.copy_(x)

    Checker(op, lambda x: x, probes=["layouts"]).check(Input(9), Output(9))
    assert seen[:2] == [(False, True), (True, False)]
