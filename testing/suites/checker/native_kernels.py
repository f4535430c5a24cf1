"""The C++ and CUDA part of the gallery, called through ctypes on raw pointers."""

import ctypes
import functools
from pathlib import Path

import torch
import torch.nn.functional as F

from devtest import Bug, Checker, Input, Output, Workspace

ROWS, COLUMNS = 36, 25


class Arguments(ctypes.Structure):
    _fields_ = (
        *[(name, ctypes.c_void_p) for name in ("x", "out", "work")],
        *[(name, ctypes.c_int64) for name in ("rows", "columns")],
        ("stream", ctypes.c_void_p),
        ("broken", ctypes.c_int64),
    )


@functools.cache
def library(device_type):
    """Beside this file in Bazel's runfiles, or where Bazel built it for a plain checkout."""
    root, name = Path(__file__).absolute().parents[3], f"testing/suites/checker/native/libbroken_{device_type}.so"
    return ctypes.CDLL(root / name if (root / name).exists() else root / "bazel-bin" / name)


def check(name, device, broken, refuse_strides=True):
    def op(x, out, work):
        if refuse_strides and not (x.is_contiguous() and out.is_contiguous()):
            raise ValueError("x and out must be contiguous")
        stream = torch.cuda.current_stream().cuda_stream if x.is_cuda else None
        arguments = Arguments(x.data_ptr(), out.data_ptr(), work.data_ptr(), *x.shape, stream, broken)
        if status := getattr(library(x.device.type), name)(arguments):
            raise RuntimeError(f"CUDA error {status}")

    _, reference, out, *columns = (NATIVE | CUDA_ONLY)[name]
    x = Input((ROWS, *(columns or [COLUMNS])))
    return Checker(op, reference, device).check(x=x, out=out, work=Workspace(2 * 4 * ROWS))


DOUBLED = (lambda x: 2 * x, Output((ROWS, COLUMNS)))
SUMS = (lambda x: x.sum(1), Output((ROWS,)))

# The bug, the reference, the output, and the number of columns if it is not the usual one.
NATIVE = {
    "rounds_the_grid_down": (Bug.UNWRITTEN_OUTPUT, *DOUBLED),
    "has_no_bounds_check": (Bug.OUT_OF_BOUNDS_WRITE, *DOUBLED),
    "reads_its_halo_unchecked": (
        Bug.OUT_OF_BOUNDS_READ,
        lambda x: x + F.pad(x.flatten(), (-1, 1)).view_as(x),
        Output((ROWS, COLUMNS)),
    ),
    "casts_away_const": (Bug.CHANGED_INPUT, *DOUBLED),
    "never_zeroes_its_sums": (Bug.READ_BEFORE_WRITE, *SUMS),
    "never_zeroes_its_partial_sums": (Bug.DIRTY_WORKSPACE, *SUMS),
    "pads_its_workspace_rows": (Bug.WORKSPACE_OVERRUN, *SUMS),
    "takes_flt_min_for_the_lowest": (Bug.VALUE_RANGE, lambda x: x.amax(1), Output((ROWS,))),
    "unrolls_without_a_remainder": (Bug.LOST_PRECISION, *SUMS, 4097),
    "shifts_to_get_bfloat16": (Bug.BIASED_ROUNDING, lambda x: 2 * x, Output((ROWS, COLUMNS), torch.bfloat16)),
}
CUDA_ONLY = {
    "launches_on_the_default_stream": (Bug.WRONG_STREAM, *DOUBLED),
    "loads_float4_from_any_address": (Bug.ASSUMED_ALIGNMENT, *DOUBLED),
}
