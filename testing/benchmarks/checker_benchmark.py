"""What a default check costs: plain runs of the operator and its reference on large inputs, time on small ones."""

import multiprocessing

import torch
import torch.nn.functional as F

from devtest import Checker, Input, Output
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


def _cost_in_plain_runs(name):
    """A plain run calls the operator on ready tensors, and the reference on float64 copies of them."""
    op, reference, specs = _works(side=2048, rows=4096)[name]
    tensors = {name: torch.randn(spec.shape).to(spec.dtype) for name, spec in specs.items()}

    def plain():
        op(**tensors)
        reference(**{name: tensors[name].double() for name, spec in specs.items() if isinstance(spec, Input)})

    check, once = best_times(lambda: Checker(op, reference).check(**specs), plain, rounds=3)
    return check / once


def run():
    small = _works(side=64, rows=33)
    # A process for each, since page faults are much of both times, and depend on what the heap has held before.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, cost in zip(small, pool.imap(_cost_in_plain_runs, small), strict=True):
            yield Result(f"large {name}", cost, goal=15, unit="plain runs")
    for name, (op, reference, specs) in small.items():
        (seconds,) = best_times(lambda op=op, reference=reference, specs=specs: Checker(op, reference).check(**specs))
        yield Result(f"small {name}", seconds, goal=0.05)
