"""Times an operator beside a baseline, and says how sure the ratio is."""

import statistics
import time
import unittest
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from devtest.checker.execution import devices
from devtest.settings import UsageError

# The third least and third greatest of 15 independent values enclose their median with a chance of 99.3%.
BLOCKS, _OUTLIERS = 15, 2


class Stopwatch:
    """Times one call on the CPU."""

    method = "the wall clock, with each call's inputs just written"

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def time(self, work: Callable[[], object]) -> float:
        devices.synchronize(self._device)
        start = time.perf_counter()
        work()
        if self._device.type != "cpu":
            devices.synchronize(self._device)
        return time.perf_counter() - start


class CudaStopwatch(Stopwatch):
    method = "CUDA events, with the L2 cache overwritten before each call"

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        size = max(4 * torch.cuda.get_device_properties(device).L2_cache_size, 2**28)
        self._flush = torch.empty(size, dtype=torch.uint8, device=device)

    def time(self, work: Callable[[], object]) -> float:
        with torch.cuda.device(self._device):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            # The host runs ahead while this is written, which keeps most of its time to launch out of the figure.
            self._flush.zero_()
            start.record()
            work()
            end.record()
            torch.cuda.synchronize()
            return float(start.elapsed_time(end)) / 1000


def stopwatch_for(device: torch.device) -> Stopwatch:
    return CudaStopwatch(device) if device.type == "cuda" else Stopwatch(device)


@dataclass(frozen=True)
class Timing:
    """One pass, forward or backward, of the operator and of its baseline.

    Attributes:
        title: The operator and the pass.
        seconds: The operator's median time for a call.
        baseline_seconds: The baseline's.
        ratio: How many times as fast as the baseline the operator is.
        low: The ratio is at least this, with 99% confidence.
        high: And at most this.
        bytes_per_second: The size of the tensors that the pass takes and gives, over `seconds`.
    """

    title: str
    seconds: float
    baseline_seconds: float
    ratio: float
    low: float
    high: float
    bytes_per_second: float

    @classmethod
    def of(cls, title: str, ours: Sequence[float], theirs: Sequence[float], moved: int) -> "Timing":
        """From the times of each round. Neighbouring rounds share their noise, so they count as one block."""
        ratios = [other / max(one, 1e-9) for one, other in zip(ours, theirs, strict=True)]
        edges = [len(ratios) * block // BLOCKS for block in range(BLOCKS + 1)]
        blocks = sorted(statistics.median(ratios[edges[block] : edges[block + 1]]) for block in range(BLOCKS))
        seconds = max(statistics.median(ours), 1e-9)
        low, high = blocks[_OUTLIERS], blocks[-1 - _OUTLIERS]
        return cls(title, seconds, statistics.median(theirs), statistics.median(blocks), low, high, moved / seconds)

    @property
    def figures(self) -> dict[str, str]:
        """Each figure as text, with its unit."""
        return {
            "time": _duration(self.seconds),
            "baseline": _duration(self.baseline_seconds),
            "ratio": f"{self.ratio:.3g} ({self.low:.3g} to {self.high:.3g})",
            "bandwidth": f"{self.bytes_per_second / 1e9:.3g} GB/s",
        }

    def __str__(self) -> str:
        return "{}: {time} against {baseline}, ratio {ratio}, {bandwidth}".format(self.title, **self.figures)


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.4g} {unit}"


class TooNoisy(unittest.SkipTest):
    """The least ratio lies within the noise. It skips a test, and stops a script."""


@dataclass(frozen=True)
class Benchmark:
    """What `Operator.benchmark` returns. Print it for the figures.

    Attributes:
        forward: The forward pass.
        backward: The backward pass, if an input requires grad.
        method: How the figures were measured.
    """

    forward: Timing
    backward: Timing | None
    method: str

    def assert_at_least(self, ratio: float, backward: float | None = None) -> None:
        """Fails if the operator is surely slower than this, and skips as "too noisy to tell" if it may be.

        Args:
            ratio: How many times as fast as the baseline the forward pass must be.
            backward: The same for the backward pass. By default it is not held to anything.
        """
        __tracebackhide__ = True
        wanted = [(self.forward, ratio)]
        if backward is not None:
            if self.backward is None:
                raise UsageError("no input requires grad, so no backward pass was timed.")
            wanted.append((self.backward, backward))
        if not all(least > 0 for _, least in wanted):
            raise UsageError("a least ratio is a number above 0, or this assertion could not fail.")
        for timing, least in wanted:
            if timing.high < least:
                raise AssertionError(f"too slow: the ratio should be at least {least:g}.\n{timing}\n{self.method}")
        for timing, least in wanted:
            if timing.low < least:
                raise TooNoisy(f"too noisy to tell whether the ratio is at least {least:g}. {timing}")

    def __str__(self) -> str:
        return "\n".join([*(str(timing) for timing in (self.forward, self.backward) if timing), self.method])
