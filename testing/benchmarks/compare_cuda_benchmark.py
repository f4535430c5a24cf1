"""devtest's comparison beside torch's on a GPU. `run` predicts each time from counted costs, and needs no GPU."""

import contextlib
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from unittest import mock

import torch

from devtest import assert_close
from devtest.compare.dense import masks
from devtest.compare.device import errors, fused, screen
from devtest.compare.rule import Rule
from devtest.tensors.formats import dtype_name
from testing import device_costs
from testing.benchmarks.compare_benchmark import Assertion, Pair, failing, rounded_apart
from testing.benchmarks.heap import in_new_process
from testing.benchmarks.timing import Result, best_times

SIZES = {"64": 64, "10^6": 10**6, "2^24": 2**24, "2^28": 2**28}
ASSERTIONS = (assert_close, torch.testing.assert_close)
# A larger comparison is counted at this size, with regions and the memory's speed smaller in proportion.
COUNTED_SIZE = 2**20


@dataclass(frozen=True)
class Row:
    size: str
    dtype: torch.dtype
    wrong: str | None
    has_kernel: bool

    @property
    def work(self) -> str:
        outcome = f"{self.wrong} wrong" if self.wrong else "passing"
        return f"{self.size} {dtype_name(self.dtype)}, {outcome}{', kernel compiled' if self.has_kernel else ''}"

    @property
    def goal(self) -> float:
        small, large = (1, 1.5) if self.wrong else (3, 6) if self.dtype.is_floating_point else (1, 1)
        return small if SIZES[self.size] <= 10**6 else large

    def pair(self, size: int) -> Pair:
        actual, expected = rounded_apart((math.isqrt(size),) * 2, self.dtype)
        if self.wrong == "one":
            actual[5, 5] += 1
        return torch.randn_like(expected) if self.wrong == "all" else actual, expected

    def call(self, assertion: Assertion, pair: Pair) -> None:
        if self.wrong:
            failing(assertion, *pair)
        else:
            assertion(*pair)

    @contextlib.contextmanager
    def kernel_state(self) -> Iterator[None]:
        """The kernel is compiled at the first saving, or never."""
        with mock.patch.multiple(fused, COMPILE_SECONDS=0 if self.has_kernel else math.inf, _works={}):
            yield


ROWS = [
    Row(size, dtype, wrong, has_kernel)
    for has_kernel in (False, True)
    for size in SIZES
    for dtype, wrong in (
        *((dtype, None) for dtype in (torch.float32, torch.bfloat16, torch.int32)),
        *((torch.float32, wrong) for wrong in ("one", "all")),
    )
    if not has_kernel or (dtype.is_floating_point and size != "64")
]


def counted_launch(
    actual: torch.Tensor, expected: torch.Tensor, rule: Rule, report: torch.Tensor, suspects: torch.Tensor | None
) -> None:
    """Stands in for the kernel, which Triton's interpreter would take minutes over."""
    found = errors.measure(*map(device_costs.host_alias, (actual, expected)), rule)
    numbers = device_costs.host_alias(report).view(-1)
    numbers[0] = found.count
    if suspects is not None:
        numbers[2:] = torch.tensor(found.peaks).view(-1)
        device_costs.host_alias(suspects).copy_(found.suspects)
    device_costs.current().launch("judge_runs", 2 * actual.nbytes + (0 if suspects is None else suspects.nbytes))


def predicted(row: Row) -> Result:
    scale = max(SIZES[row.size] // COUNTED_SIZE, 1)
    pair = tuple(side.to(device_costs.device()) for side in row.pair(SIZES[row.size] // scale))
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(fused, launch=counted_launch, is_ready=lambda *_: row.has_kernel))
        for module, name in (
            *((module, "MEMORY") for module in (errors, screen)),
            *((fused, "REGION"), (screen, "_WORTH_WORDS"), (masks, "_COUNTED_AT_ONCE")),
            (device_costs, "BYTES_PER_SECOND"),
        ):
            stack.enter_context(mock.patch.object(module, name, getattr(module, name) // scale))
        times = []
        for assertion in ASSERTIONS:
            with device_costs.counting() as costs:
                row.call(assertion, pair)
            times.append(costs.seconds)
    return Result(row.work, *times, row.goal)


def predictions() -> list[Result]:
    torch.manual_seed(0)
    for row in ROWS[:10]:  # the first comparison of each kind also checks the device's arithmetic
        predicted(row)
    return [predicted(row) for row in ROWS]


def run() -> Iterator[Result]:
    for result in in_new_process(predictions):
        yield replace(result, work=f"predicted for an H100: {result.work}")


def measured(row: Row, prediction: Result) -> Result:
    with torch.device("cuda"):
        pair = row.pair(SIZES[row.size])
    with row.kernel_state():
        fused.note_saving(*pair, launches=1, size=0)
        if fused.is_ready(*pair) != row.has_kernel:
            raise RuntimeError("the Triton kernel did not compile, or failed its trial")
        ours, peer = best_times(*(partial(row.call, assertion, pair) for assertion in ASSERTIONS), seconds=0.05)
    return Result(f"{row.work} (predicted {prediction.ours * 1e6:.0f} µs)", ours, peer, row.goal)


PROCESS = """
import torch
from {module} import assert_close
for at in range(200):
    x = torch.randn(10 ** (2 + at % 4), device="cuda", dtype=torch.bfloat16 if at % 3 else torch.float32)
    assert_close(x.clone(), x)
"""


def process_seconds(module: str) -> float:
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", PROCESS.format(module=module)], env=environment, check=True)
    return time.perf_counter() - start


def extra_mebibytes(row: Row) -> float:
    with torch.device("cuda"):
        pair = row.pair(SIZES[row.size])
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with row.kernel_state():
        for _ in range(2):
            row.call(assert_close, pair)
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def run_on_gpu() -> Iterator[Result]:
    yield from map(measured, ROWS, in_new_process(predictions))
    yield Result("a process with 200 small comparisons", *map(process_seconds, ("devtest", "torch.testing")), 1)
    for row in ROWS:
        if row.size == "2^28" and row.dtype is torch.float32 and row.wrong != "one":
            yield Result(f"extra device memory, {row.work}", extra_mebibytes(row), goal=64, unit="MiB")
