"""devtest.assert_close beside torch.testing.assert_close."""

import contextlib
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch

from devtest import assert_close
from testing.benchmarks.timing import Result, race

Pair = tuple[torch.Tensor, torch.Tensor]
Assertion = Callable[[torch.Tensor, torch.Tensor], None]
SQUARES = {"10^6": (1000, 1000), "2^24": (4096, 4096)}


def rounded_apart(shape: tuple[int, ...], dtype: torch.dtype, scale: float = 1) -> Pair:
    """Floats of which half are one ulp apart, as the results of two kernels are. Integers are equal."""
    if not dtype.is_floating_point:
        expected = torch.randint(0, 100, shape, dtype=dtype)
        return expected.clone(), expected
    expected = torch.randn(shape).mul_(scale).to(dtype)
    return torch.where(torch.rand(shape) < 0.5, expected.nextafter(expected * 2), expected), expected


def failing(assertion: Assertion, actual: torch.Tensor, expected: torch.Tensor) -> None:
    try:
        assertion(actual, expected)
    except AssertionError:
        return
    raise RuntimeError("the comparison was meant to fail")


def passes(work: str, pair: Pair, goal: float | None) -> Result:
    return race(work, partial(assert_close, *pair), partial(torch.testing.assert_close, *pair), goal)


def fails(work: str, pair: Pair) -> Result:
    return race(work, partial(failing, assert_close, *pair), partial(failing, torch.testing.assert_close, *pair), 5)


def extra_mebibytes(assertion: Assertion, wrong: bool) -> float:
    """The rise in peak resident memory during one comparison of two 256 MiB tensors."""

    def peak() -> float:
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    torch.testing.assert_close(torch.ones(2), torch.ones(2))  # its first call imports much
    expected = torch.rand(8192, 8192)
    actual = expected + (1 if wrong else 1e-7)
    before = peak()
    with contextlib.suppress(AssertionError):
        assertion(actual, expected)
    return peak() - before


def run() -> Iterator[Result]:
    torch.manual_seed(0)
    yield passes("64 float32", rounded_apart((64,), torch.float32), 3)
    yield passes("64 bfloat16", rounded_apart((64,), torch.bfloat16), 2)
    for power in (4, 5):
        for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64):
            yield passes(f"10^{power} {str(dtype).removeprefix('torch.')}", rounded_apart((10**power,), dtype), 3)
    for size, shape in SQUARES.items():
        actual, expected = rounded_apart(shape, torch.float32)
        yield passes(f"{size} float32, identical", (expected.clone(), expected), 10)
        yield passes(f"{size} float32", (actual, expected), 10)
        yield passes(f"{size} float32, too large for atol alone", rounded_apart(shape, torch.float32, 1000), 10)
        yield passes(f"{size} float32, both transposed", (actual.T, expected.T), 10)
        yield passes(f"{size} float32, one transposed", (actual.T.contiguous().T, expected), 10)
        yield passes(f"{size} bfloat16", rounded_apart(shape, torch.bfloat16), 4)
        for dtype in (torch.uint8, torch.int32, torch.int64):
            yield passes(f"{size} {str(dtype).removeprefix('torch.')}", rounded_apart(shape, dtype), 1.5)
        actual[500, 500] += 1
        yield fails(f"{size} float32, one wrong", (actual, expected))
        actual[:, -3:] = 0
        yield fails(f"{size} float32, three columns wrong", (actual, expected))
        yield fails(f"{size} float32, all wrong", (torch.randn(shape), expected))
        yield fails(f"{size} int64, all wrong", (torch.randint(1000, shape), torch.randint(1000, shape)))
    # A process for each figure, since the peak never falls.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for wrong in (False, True):
            extra = pool.submit(extra_mebibytes, assert_close, wrong).result()
            yield Result(f"extra memory, 256 MiB {'all wrong' if wrong else 'passing'}", extra, goal=64, unit="MiB")
