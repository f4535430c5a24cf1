"""What a default check costs: plain runs of the operator and its reference on large inputs, time on small ones."""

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


def run():
    small = _works(side=64, rows=33)
    # Page faults are most of a memory-bound plain run in a new process, and no part of it on a warm heap.
    for heap, is_warm in (("new process", False), ("warm heap", True)):
        for name in small:
            check, once = in_new_process(partial(_seconds_to_check_and_to_run, name), is_warm)
            work = f"large {name}, {heap} ({check * 1e3:.0f} ms, a plain run {once * 1e3:.1f})"
            yield Result(work, check / once, goal=15, unit="plain runs")
    for name, (op, reference, specs) in small.items():
        (seconds,) = best_times(lambda op=op, reference=reference, specs=specs: Checker(op, reference).check(**specs))
        yield Result(f"small {name}", seconds, goal=0.05)
