"""devtest's comparisons and make_tensor beside torch's."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from devtest import TestCase, assert_allclose, assert_close, make_tensor
from devtest.tensors.formats import dtype_name
from testing.benchmarks.heap import in_new_process
from testing.benchmarks.timing import Result, best_times

Pair = tuple[torch.Tensor, torch.Tensor]
Assertion = Callable[[torch.Tensor, torch.Tensor], None]
SQUARES = {"10^6": (1000, 1000), "2^24": (4096, 4096)}
MAKERS = (make_tensor, torch.testing.make_tensor)


def rounded_apart(shape: tuple[int, ...], dtype: torch.dtype = torch.float32, scale: float = 1) -> Pair:
    """Floats of which half are one ulp apart, as the results of two kernels are. What has no tolerance is equal."""
    if dtype.is_complex:
        actual, expected = rounded_apart((*shape, 2), dtype.to_real())
        return torch.view_as_complex(actual), torch.view_as_complex(expected)
    if not dtype.is_floating_point or dtype.itemsize == 1:
        expected = torch.randint(0, 100, shape).to(dtype)
        return expected.clone(), expected
    expected = torch.randn(shape).mul_(scale).to(dtype)
    return torch.where(torch.rand(shape) < 0.5, expected.nextafter(expected * 2), expected), expected


def failing(assertion: Assertion, actual: torch.Tensor, expected: torch.Tensor) -> None:
    try:
        assertion(actual, expected)
    except AssertionError:
        return
    raise RuntimeError("the comparison was meant to fail")


def race(work: str, ours: Callable[[], object], peer: Callable[[], object], goal: float | None = None) -> Result:
    return Result(work, *best_times(ours, peer, seconds=0.25), goal)


def passes(work: str, pair: tuple[object, object], goal: float | None = None, ours: Assertion = assert_close) -> Result:
    return race(work, partial(ours, *pair), partial(torch.testing.assert_close, *pair), goal)


def fails(work: str, pair: Pair) -> Result:
    return race(work, partial(failing, assert_close, *pair), partial(failing, torch.testing.assert_close, *pair), 5)


def small() -> Iterator[Result]:
    for dtype in (torch.float32, torch.int64):
        yield passes(f"8 {dtype_name(dtype)}, assertEqual", rounded_apart((8,), dtype), 3, TestCase().assertEqual)
    yield passes("64 float32", rounded_apart((64,)), 3)
    yield passes("64 bfloat16", rounded_apart((64,), torch.bfloat16), 2)
    for power in (4, 5):
        for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64):
            yield passes(f"10^{power} {dtype_name(dtype)}", rounded_apart((10**power,), dtype), 3)


def large(size: str, shape: tuple[int, int]) -> Iterator[Result]:
    actual, expected = rounded_apart(shape)
    yield passes(f"{size} float32, identical", (expected.clone(), expected), 10)
    yield passes(f"{size} float32", (actual, expected), 10)
    yield passes(f"{size} float32, too large for atol alone", rounded_apart(shape, scale=1000), 10)
    yield passes(f"{size} float32, both transposed", (actual.T, expected.T), 10)
    yield passes(f"{size} float32, one transposed", (actual.T.contiguous().T, expected), 10)
    yield passes(f"{size} bfloat16", rounded_apart(shape, torch.bfloat16), 4)
    for dtype in (torch.uint8, torch.int32, torch.int64):
        yield passes(f"{size} {dtype_name(dtype)}", rounded_apart(shape, dtype), 1.5)
    actual[500, 500] += 1
    yield fails(f"{size} float32, one wrong", (actual, expected))
    actual[:, -3:] = 0
    yield fails(f"{size} float32, three columns wrong", (actual, expected))
    yield fails(f"{size} float32, all wrong", (torch.randn(shape), expected))
    yield fails(f"{size} int64, all wrong", (torch.randint(1000, shape), torch.randint(1000, shape)))


def other_kinds() -> Iterator[Result]:
    yield passes("100 tensors of 16 in a list", tuple(map(list, rounded_apart((100, 16)))))
    yield passes("10^3 float32, assert_allclose", rounded_apart((1000,)), ours=assert_allclose)
    yield passes("10^4 float32, every other column", tuple(x[:, ::2] for x in rounded_apart((100, 200))), 3)
    actual, expected = rounded_apart((10, 30, 32, 32))
    yield passes("3*10^5 float32, one channels-last", (actual.to(memory_format=torch.channels_last), expected))
    for dtype in (torch.float64, torch.complex64, torch.float8_e4m3fn, torch.bool):
        yield passes(f"3*10^5 {dtype_name(dtype)}", rounded_apart((300_000,), dtype))
    yield passes("3*10^6 float32, numpy arrays", tuple(x.numpy() for x in rounded_apart((3_000_000,))), 10)
    for size, count in (("8", 8), ("10^6", 10**6)):
        makers = (partial(make, count, dtype=torch.float32, device="cpu") for make in MAKERS)
        yield race(f"make_tensor, {size} float32", *makers)


def timings() -> list[Result]:
    torch.manual_seed(0)
    torch.testing.assert_close(torch.ones(2), torch.ones(2))  # its first call imports much
    return [*small(), *(row for size, shape in SQUARES.items() for row in large(size, shape)), *other_kinds()]


def dense(error: float) -> Pair:
    expected = torch.rand(8192, 8192)
    return expected + error, expected


def shuffled_sparse(count: int) -> Pair:
    def one() -> torch.Tensor:
        indices = torch.randint(10**5, (2, count))
        return torch.sparse_coo_tensor(indices, torch.rand(count), (10**5, 10**5), check_invariants=False)

    return one(), one()


def extra_mebibytes(make: Callable[[], Pair]) -> float:
    """The rise in peak resident memory during one comparison."""

    def peak() -> float:
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    actual, expected = make()
    Path("/proc/self/clear_refs").write_text("5")  # lowers the peak to the present size
    before = peak()
    with contextlib.suppress(AssertionError):
        assert_close(actual, expected)
    return peak() - before


def run() -> Iterator[Result]:
    # torch allocates several temporaries of the input's size. A warm heap spares it their page faults.
    yield from in_new_process(timings, warm_heap=True)
    for work, make in {
        "256 MiB passing": partial(dense, 1e-7),
        "256 MiB all wrong": partial(dense, 1),
        "4*10^6 unsorted sparse entries": partial(shuffled_sparse, 4_000_000),
    }.items():
        yield Result(f"extra memory, {work}", in_new_process(partial(extra_mebibytes, make)), goal=64, unit="MiB")
