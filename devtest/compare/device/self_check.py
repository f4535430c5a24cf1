"""Whether a device's arithmetic can be trusted with a verdict. One that is under test may well lack something."""

import functools
import math

import torch

from devtest.tensors.formats import FLOAT_FORMATS

# No power of two, so that the planted values lie in the ragged end of a kernel's work.
_SIZE = 1027


def is_shortcoming(error: Exception, device: torch.device) -> bool:
    """Whether the device lacks an operator or memory. On CUDA, any other error is one that a kernel under test left."""
    return device.type != "cuda" or isinstance(error, NotImplementedError | torch.OutOfMemoryError)


def can_judge_exactly(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether their device has float64, and loses none of their values on the way there."""
    floats = (side.dtype.to_real() for side in (actual, expected) if side.dtype in FLOAT_FORMATS)
    # A float8 is widened by way of float32.
    dtypes = {torch.float64, *(dtype if dtype.itemsize > 1 else torch.float32 for dtype in floats)}
    return all(computes_in(actual.device, dtype) for dtype in dtypes)


@functools.cache
def computes_in(device: torch.device, dtype: torch.dtype | None) -> bool:
    """Whether it finds a difference of one subnormal, and keeps a NaN. With no dtype, a difference of 1 does."""
    planted = torch.zeros(4, _SIZE, dtype=dtype or torch.float32, device="cpu")
    least = torch.finfo(dtype).smallest_normal / 4 if dtype else 1
    planted[1:3, -1] = torch.tensor([least, math.nan], dtype=planted.dtype, device="cpu")
    try:
        rows = planted.to(device)
        peaks = torch.linalg.vector_norm(rows[:3] - rows[3], math.inf, dim=1)
        found = torch.stack([peaks, (rows[:3] != rows[3]).any(1).to(peaks.dtype)]).tolist()
    except (TypeError, RuntimeError) as error:
        if isinstance(error, torch.OutOfMemoryError) or not is_shortcoming(error, device):
            raise
        return False
    return bool(found[0][:2] == [0, least] and math.isnan(found[0][2]) and found[1] == [0, 1, 1])
