"""No test here depends on a real time: the stopwatch is a script."""

import itertools
import unittest

import pytest
import torch

from devtest import Bug, CheckFailure, InOut, Input, Operator, Output, UsageError, this_process
from devtest.operators.benchmark import rounds
from devtest.operators.benchmark.timing import Benchmark, Timing


class Clock:
    """Functions say what they cost."""

    method = "a script"
    spent = 0

    def time(self, work):
        self.spent = 0.001
        work()
        return self.spent

    def costing(self, seconds, function):
        def call(x):
            self.spent = seconds
            return function(x)

        return call


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(rounds, "stopwatch_for", lambda device: clock)
    return clock


def double(x):
    return x * 2


def test_the_ratio_the_bandwidth_and_the_method_reach_the_report(declare, clock, monkeypatch):
    recorded = {}
    monkeypatch.setattr(this_process, "record_property", recorded.__setitem__)
    operator = declare(
        clock.costing(1e-6, double), clock.costing(3e-6, double), spec=dict(requires_grad=True), name="f"
    )
    result = operator.benchmark(sizes=dict(m=8), seconds=1e-3)
    assert (result.forward.ratio, result.backward.ratio) == pytest.approx((3, 1))
    assert result.forward.bytes_per_second == pytest.approx(2 * 8 * 64 * 4 / 1e-6)
    assert result.backward.bytes_per_second == pytest.approx(3 * 8 * 64 * 4 / 1e-3)
    assert str(result).startswith("f, m=8, n=64, float32, forward: 1 µs against 3 µs, ratio 3 (3 to 3), 4.1 GB/s\n")
    assert recorded["benchmark/f, m=8, n=64, float32, forward/ratio"] == "3 (3 to 3)"
    assert "in alternation with the reference" in recorded["benchmark/f, m=8, n=64, float32, backward/method"]


def test_both_get_the_same_new_data_in_alternating_order(declare, clock):
    calls = []

    def old_kernel(x):
        return calls.append(("old", float(x[0, 0]))) or x * 2

    operator = declare(lambda x: calls.append(("new", float(x[0, 0]))) or x * 2)
    assert "with old_kernel" in operator.benchmark(baseline=old_kernel, seconds=1e-3).method
    names, values = zip(*calls[-60:], strict=True)
    assert names == ("old", "new", "new", "old") * 15
    assert values[::2] == values[1::2]
    assert len(set(values)) == 30


def test_an_answer_that_is_cached_once_the_check_is_over_cannot_win(declare, clock):
    kept = []

    def cheat(x):
        if not (clock.spent and kept):
            kept[:] = [x * 2]
        return kept[0].clone()

    with pytest.raises(CheckFailure, match="wrong while it was timed") as caught:
        declare(cheat).benchmark(seconds=1e-3)
    assert caught.value.kind is Bug.STALE_STATE


def test_a_wrong_operator_is_not_timed(declare, clock):
    with pytest.raises(CheckFailure):
        declare(lambda x: x * 3).benchmark()
    assert not clock.spent


def test_written_arguments_and_modules(clock):
    def op(x, y, out):
        torch.add(x, y, out=out)
        y.mul_(2)

    arguments = dict(x=Input((8,)), y=InOut((8,)), out=Output((8,)))
    assert Operator(op, lambda x, y: (y * 2, x + y), lambda: arguments, sizes={}).benchmark(seconds=1e-3).forward.ratio
    layers = Operator(torch.nn.Linear(8, 4), torch.nn.Linear(8, 4), lambda m: (Input((m, 8)),), sizes=dict(m=2))
    assert layers.benchmark(seconds=1e-3).backward.ratio == 1


def timing(*ratios):
    theirs = list(itertools.chain.from_iterable([ratio] * 2 for ratio in ratios))
    return Timing.of("f", [1.0] * len(theirs), theirs, 1)


def test_a_least_ratio_passes_fails_or_is_too_noisy_to_tell():
    result = Benchmark(timing(0.1, *(1.5 + step / 12 for step in range(13)), 50), None, "")
    assert (result.forward.low, result.forward.ratio, result.forward.high) == pytest.approx((1.583, 2, 2.417), abs=1e-3)
    result.assert_at_least(1.5)
    with pytest.raises(unittest.SkipTest, match="too noisy to tell"):
        result.assert_at_least(2)
    with pytest.raises(AssertionError, match="too slow"):
        result.assert_at_least(2.5)


def test_a_slow_backward_is_not_hidden_by_a_noisy_forward():
    with pytest.raises(AssertionError, match="too slow"):
        Benchmark(timing(*range(1, 16)), timing(*[1] * 15), "").assert_at_least(8, backward=2)


def test_bad_calls(declare, clock):
    with pytest.raises(UsageError, match="unknown size 'k'"):
        declare(double).benchmark(sizes=dict(k=1))
    with pytest.raises(UsageError, match="Pass baseline="):
        declare(double, lambda x: x @ torch.eye(64, dtype=torch.float64) * 2).benchmark()
    with pytest.raises(UsageError, match="no backward pass was timed"):
        Benchmark(timing(*[1] * 15), None, "").assert_at_least(1, backward=1)
