"""What `Operator.check` costs: for a small torch operator, and for a Triton kernel in the interpreter."""

import functools
import os
import resource
import time

import torch
import torch.nn.functional as F

from devtest import Input, Operator
from testing.benchmarks.heap import in_new_process
from testing.benchmarks.timing import Result


def _rms_norm(m=16, n=256):
    return Operator(
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
        lambda x, w: x * x.square().mean(-1, keepdim=True).add(1e-6).rsqrt() * w,
        lambda m, n, dtype: dict(x=Input((m, n), dtype, requires_grad=True), w=Input((n,), dtype, requires_grad=True)),
        sizes=dict(m=m, n=n),
    )


def _gelu():
    return Operator(F.gelu, F.gelu, lambda m, n, dtype: (Input((m, n), dtype),), sizes=dict(m=16, n=256))


def _interpreted(name):
    os.environ["TRITON_INTERPRET"] = "1"
    from testing.suites.operators.real_bugs import REAL_BUGS

    return REAL_BUGS[name].declare(True)


def _checks(declare, count, device="cpu", **options):
    """The seconds of each check, and the process's greatest size in MiB."""
    operator, seconds = declare(), []
    for _ in range(count):
        start = time.perf_counter()
        operator.check(device, **options)
        seconds.append(time.perf_counter() - start)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run():
    for work, declare in {"gelu": _gelu, "RMSNorm with gradients": _rms_norm}.items():
        (first, later), size = in_new_process(functools.partial(_checks, declare, 2))
        yield Result(f"{work}, the first check of a process", first, goal=3)
        yield Result(f"{work}, a later check", later, goal=3)
        yield Result(f"{work}, the process's greatest size", size, unit="MiB")
    kernels = {"64 rows": "variance_counts_the_padding", "one row": "batch_on_the_grids_last_axis"}
    for rows, name in kernels.items():
        (seconds,), _ = in_new_process(functools.partial(_checks, functools.partial(_interpreted, name), 1))
        yield Result(f"an interpreted Triton kernel with {rows} to a program", seconds)


def run_on_gpu():
    operator = _rms_norm(64, 4096)
    for aspect in ("values", "sizes", "reruns", "graph", "huge", "bounds"):
        (seconds,), _ = _checks(lambda: operator, 1, "cuda", dtype=torch.bfloat16, aspects=aspect)
        yield Result(f"RMSNorm 64 x 4096 in bfloat16: {aspect}", seconds)
    forward = operator.benchmark("cuda", torch.bfloat16, sizes=dict(m=4096)).forward
    yield Result("Operator.benchmark of RMSNorm 4096 x 4096", forward.seconds, forward.baseline_seconds)
