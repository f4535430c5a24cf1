"""The logic of the stream probe, on a pretend device. The gallery tries real streams where there is a GPU."""

import contextlib

import pytest
import torch

from devtest import Bug, Checker, CheckFailure, Input, Output
from devtest.checker.execution import devices
from devtest.checker.probes import streams as probe


class PretendStreams:
    """Work on the current stream waits for a synchronize while that stream is delayed; other work runs at once."""

    def __init__(self, monkeypatch):
        self.queue, self.delays, self._monkeypatch = None, [], monkeypatch
        monkeypatch.setattr(probe, "has_streams", lambda device: True)
        monkeypatch.setattr(probe, "delayed_stream", self.delayed_stream)
        monkeypatch.setattr(devices, "synchronize", lambda device: self.synchronize())

    def launch(self, work):
        work() if self.queue is None else self.queue.append(work)

    def synchronize(self):
        queue, self.queue = self.queue or [], None
        for work in queue:
            work()

    @contextlib.contextmanager
    def delayed_stream(self, device, seconds):
        self.queue, copy = [], torch.Tensor.copy_
        self.delays.append(seconds)
        with self._monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "copy_", lambda to, values: self.launch(lambda: copy(to, values)))
            yield lambda: self.queue is not None


@pytest.fixture
def streams(monkeypatch):
    return PretendStreams(monkeypatch)


def check(op):
    return Checker(op, lambda x: 2 * x).check(x=Input(9), out=Output(9))


def test_the_current_stream_passes(streams):
    result = check(lambda x, out: streams.launch(lambda: torch.mul(x, 2, out=out)))
    assert "a delayed stream" in str(result.probes) and not result.skipped and len(streams.delays) == 1


@pytest.mark.parametrize(
    ("op", "reference", "arguments"),
    [
        (lambda x, out: torch.mul(x, 2, out=out), lambda x: 2 * x, {"x": Input(9), "out": Output(9)}),
        (lambda x: 2 * x, lambda x: 2 * x, {"x": Input(9)}),
        (lambda x: 2 * x, lambda x: 2 * x, {"x": Input(9, torch.int32)}),
        (lambda out: out.zero_(), lambda: torch.zeros(9), {"out": Output(9)}),
    ],
)
def test_another_stream_fails(streams, op, reference, arguments):
    with pytest.raises(CheckFailure) as caught:
        Checker(op, reference).check(**arguments)
    assert caught.value.kind is Bug.WRONG_STREAM


def test_an_operator_that_waits_is_tried_with_a_longer_delay_and_then_reported(streams):
    result = check(lambda x, out: streams.synchronize() or torch.mul(x, 2, out=out))
    assert streams.delays[1] > streams.delays[0] and "streams" in result.skipped[0]
