"""What a default check costs: plain runs of the operator and its reference on large inputs, time on small ones."""

import time
from functools import partial

import torch
import torch.nn.functional as F

from devtest import Checker, Input, Output
from testing.benchmarks.heap import in_new_process
from testing.benchmarks.timing import Result, best_times


def _add(a, b, out):
    torch.add(a, b, out=out)


def _same(function):
    return function, function


def _works(side, rows):
    """The operator, its reference and its arguments, by name."""
    square, image = Input((side, side)), (2, 16, side // 16, side // 16)
    narrow = Input((rows, side), torch.bfloat16)
    return {
        "matmul": (*_same(lambda a, b: a @ b), {"a": square, "b": square}),
        "conv2d": (*_same(lambda x, w: F.conv2d(x, w)), {"x": Input(image), "w": Input((32, 16, 3, 3))}),
        "softmax": (*_same(lambda x: x.softmax(-1)), {"x": Input((rows, side))}),
        "layer_norm, bfloat16": (*_same(lambda x: F.layer_norm(x, (side,))), {"x": narrow}),
        "row sums": (*_same(lambda x: x.sum(-1)), {"x": Input((rows, side))}),
        "add": (
            _add,
            lambda a, b: a + b,
            {"a": Input((rows, side)), "b": Input((rows, side)), "out": Output((rows, side))},
        ),
    }


def _seconds_to_check_and_to_run(name):
    """A plain run calls the operator on ready tensors, and the reference on float64 copies of them."""
    op, reference, specs = _works(side=2048, rows=4096)[name]
    tensors = {name: torch.randn(spec.shape).to(spec.dtype) for name, spec in specs.items()}

    def plain():
        op(**tensors)
        reference(**{name: tensors[name].double() for name, spec in specs.items() if isinstance(spec, Input)})

    # The plain runs come first, since the free blocks that a check leaves behind would warm the heap for them.
    (once,) = best_times(plain)
    (check,) = best_times(lambda: Checker(op, reference).check(**specs), rounds=3)
    return check, once


def _rms_norm(x, w):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * w


def _gpu_works():
    """The operator, its reference, its arguments and the goal in seconds, by name."""
    square, bfloat16 = Input((4096, 4096), torch.bfloat16), partial(Input, dtype=torch.bfloat16, requires_grad=True)
    return {
        "softmax 33 x 64": (*_same(lambda x: x.softmax(-1)), {"x": Input((33, 64))}, 0.025),
        "softmax 4096 x 4096, bfloat16": (*_same(lambda x: x.softmax(-1)), {"x": square}, 0.03),
        "matmul 4096, bfloat16": (*_same(lambda a, b: a @ b), {"a": square, "b": square}, 0.12),
        "RMSNorm 8192 x 4096, bfloat16, with gradients": (
            lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
            _rms_norm,
            {"x": bfloat16((8192, 4096)), "w": bfloat16(4096)},
            0.06,
        ),
    }


def _predicted_seconds(name):
    from testing.counted_checks import costs_of

    op, reference, specs, _ = _gpu_works()[name]
    return costs_of(op, reference, **specs).seconds


def _usual_test(op, reference, specs):
    """Draws on the device, runs the operator and its float64 reference there, forward only, and compares."""
    tensors = {name: torch.randn(spec.shape, dtype=spec.dtype, device="cuda") for name, spec in specs.items()}
    actual = op(**tensors)
    expected = reference(**{name: tensor.double() for name, tensor in tensors.items()})
    torch.testing.assert_close(actual, expected.to(actual.dtype), atol=1, rtol=0.02)


def _check_on_gpu(op, reference, specs, reference_device):
    Checker(op, reference, "cuda", reference_device=reference_device).check(**specs)


def run_on_gpu():
    for name, (op, reference, specs, goal) in _gpu_works().items():
        work = op, reference, specs
        check, usual = best_times(partial(_check_on_gpu, *work, "cuda"), partial(_usual_test, *work), rounds=3)
        yield Result(f"{name} ({check / usual:.0f} usual tests of {usual * 1e3:.2f} ms)", check, goal=goal)
        start = time.perf_counter()
        _check_on_gpu(*work, "cpu")
        yield Result(f"{name}, the reference on the CPU", time.perf_counter() - start)


def run():
    small = _works(side=64, rows=33)
    # Page faults are most of a memory-bound plain run in a new process, and no part of it on a warm heap.
    for heap, is_warm in (("new process", False), ("warm heap", True)):
        for name in small:
            check, once = in_new_process(partial(_seconds_to_check_and_to_run, name), is_warm)
            work = f"large {name}, {heap} ({check * 1e3:.0f} ms, a plain run {once * 1e3:.1f})"
            yield Result(work, check / once, goal=30, unit="plain runs")
    for name, (op, reference, specs) in small.items():
        (seconds,) = best_times(lambda op=op, reference=reference, specs=specs: Checker(op, reference).check(**specs))
        yield Result(f"small {name}", seconds, goal=0.05)
    # The counting device has no fused RMSNorm, and does not count a matrix product's arithmetic.
    for name in (name for name in _gpu_works() if name.startswith("softmax")):
        seconds = in_new_process(partial(_predicted_seconds, name))
        yield Result(f"{name}, predicted for an H100 without Python's time", seconds, goal=_gpu_works()[name][-1])
