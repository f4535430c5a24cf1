"""The kernels beside the same torch operation, on the CPU and on a GPU if there is one.

Build them first: `tools/bazel build //kernels:ops`, with `--config=cuda` for the GPU.
OPENBLAS_CORETYPE must be unset, or OpenBLAS does not choose its kernels by the processor.
OMP_NUM_THREADS sets the threads of both sides.
"""

from collections.abc import Iterator
from unittest import mock

import torch
import torch.nn.functional as F

from kernels import abi, ops
from testing.benchmarks.timing import Result, Work, best_times

SHARE_OF_COPY_BANDWIDTH = 0.85
LARGE_BYTES = 256 << 20

GEMMS = [(3, 5, 6, 10), (256, 64, 64, 64), (8, 512, 512, 512), (1, 2048, 2048, 2048)]
CONVS = [
    ((1, 15, 128, 128), (17, 15, 3, 3), 1, 2, 2),
    ((32, 512, 7, 7), (512, 512, 3, 3), 1, 2, 2),
    ((8, 64, 56, 56), (64, 64, 3, 3), 1, 2, 2),
    ((8, 128, 28, 28), (256, 128, 3, 3), 2, 1, 1),
]


def times(device: str, *works: Work) -> list[float]:
    if device == "cpu":
        return best_times(*works)
    # Waiting after every call would time the wait.
    calls = 20
    finished = [lambda work=work: ([work() for _ in range(calls)], torch.cuda.synchronize()) for work in works]
    return [seconds / calls for seconds in best_times(*finished)]


def without_the_binding(work: Work) -> Work:
    """The C call that `work` ends in, with its arguments ready: what a C++ caller pays, and one call of ctypes."""
    with mock.patch.object(abi, "call", wraps=abi.call) as call:
        result = work()
    _, name, *arguments = call.call_args.args
    library = abi.library("cpu")
    function, context = getattr(library.c, name), abi.context(library)
    # `result` owns the memory that the call writes.
    return lambda: (function(context, *arguments), result)


def label(what: str, like: torch.Tensor) -> str:
    return f"{like.device.type} {str(like.dtype).removeprefix('torch.')} {what}"


def memory_bound(device: str, dtype: torch.dtype, size: int) -> Iterator[Result]:
    a, b = (torch.rand(size, device=device, dtype=dtype) for _ in range(2))
    stripe = size // 9
    y, stripes = torch.zeros_like(a[:stripe]), a[: 9 * stripe].view(9, stripe)
    # Each with the bytes that it must move, in units of `a`.
    races = {
        "fill": (1, lambda: ops.fill(b, 0.5), lambda: b.fill_(0.5)),
        "copy_vector": (2, lambda: ops.copy_vector(a, b), lambda: b.copy_(a)),
        "elemwise_max": (3, lambda: ops.elemwise_max(a, b), lambda: torch.maximum(a, b)),
        "reduce_min": (1, lambda: ops.reduce_min(a), a.min),
        "reduce_max": (1, lambda: ops.reduce_max(a), a.max),
        "add_striped_batch": (11 / 9, lambda: ops.add_striped_batch(a, y, stripe, 9), lambda: y.add_(stripes.sum(0))),
    }
    for name, (moved, ours, peer) in races.items():
        our_time, peer_time, copy_time = times(device, ours, peer, lambda: b.copy_(a))
        yield Result(label(f"{name} {size}", a), our_time, peer_time, 1)
        if a.nbytes >= LARGE_BYTES:
            yield Result("  beside a copy of as many bytes", our_time, copy_time * moved / 2, SHARE_OF_COPY_BANDWIDTH)
        elif device == "cpu":
            yield Result("  through the C ABI", *times(device, without_the_binding(ours), peer), 1)


def gemm(device: str, dtype: torch.dtype, goal: float, batch: int, m: int, n: int, k: int) -> Result:
    a, b, c = (torch.randn(batch, *shape, device=device, dtype=dtype) for shape in [(m, k), (k, n), (m, n)])
    ours, peer = times(device, lambda: ops.gemm_batched(a, b, c), lambda: torch.bmm(a, b, out=c))
    return Result(label(f"gemm {batch} x {m}x{n}x{k}", a), ours, peer, goal)


def conv(
    device: str, dtype: torch.dtype, goal: float, x_shape: tuple, w_shape: tuple, *options: int
) -> Iterator[Result]:
    shapes = x_shape, w_shape, ops.conv2d_output_shape(x_shape, w_shape, *options)
    x, w, y = (torch.randn(shape, device=device, dtype=dtype) for shape in shapes)
    races = {
        "forward": (lambda: ops.conv2d(x, w, *options), lambda: F.conv2d(x, w, None, *options)),
        "backward data": (
            lambda: ops.conv2d_backward_data(y, w, x_shape, *options),
            lambda: torch.nn.grad.conv2d_input(x_shape, w, y, *options),
        ),
        "backward filter": (
            lambda: ops.conv2d_backward_filter(x, y, w_shape, *options),
            lambda: torch.nn.grad.conv2d_weight(x, w_shape, y, *options),
        ),
    }
    for name, works in races.items():
        yield Result(label(f"conv {name} {x_shape} to {w_shape[0]}", x), *times(device, *works), goal)


def run() -> Iterator[Result]:
    torch.backends.cudnn.allow_tf32 = False
    for device in ["cpu", *["cuda"] * torch.cuda.is_available()]:
        goal = 1 if device == "cpu" else 0.95
        yield from memory_bound(device, torch.float32, 9 * 33 * 25)
        for dtype in (torch.float32, torch.bfloat16):
            yield from memory_bound(device, dtype, LARGE_BYTES // dtype.itemsize)
        yield from (gemm(device, torch.float32, goal, *sizes) for sizes in GEMMS)
        yield from (
            gemm(device, dtype, goal, 2, 256, 256, 256) for dtype in (torch.float64, torch.half, torch.bfloat16)
        )
        for shapes in CONVS:
            yield from conv(device, torch.float32, goal, *shapes)
        yield from conv(device, torch.bfloat16, goal, *CONVS[2])
