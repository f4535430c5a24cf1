"""The precision in which a correct kernel may be taken to work."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from devtest.checker.options import TF32
from devtest.tensors.formats import FLOAT_FORMATS


def roundoff(dtype: torch.dtype | str) -> float:
    """The greatest relative error of one rounding to nearest."""
    form = FLOAT_FORMATS[torch.float16 if dtype == TF32 else dtype]  # type: ignore[index]
    return 2.0 ** -(form.fraction_bits + 1)


SINGLE, DOUBLE = roundoff(torch.float32), roundoff(torch.float64)


@dataclass(frozen=True)
class Precision:
    """Each is a roundoff."""

    output: float
    """Of the last rounding."""
    intermediate: float
    """Of a few values on the way, which are about as large as the output."""
    operand: float
    """Of a few values made from the inputs, such as a scaled input or a stored residual."""
    accumulator: float


def precision_of(output: torch.dtype, inputs: Iterable[torch.dtype], compute: torch.dtype | str | None) -> Precision:
    """Kernels store float8, but never compute in it; and they add up 16-bit numbers in float32."""
    last = roundoff(output) if output in FLOAT_FORMATS else 0
    if compute is not None:
        return Precision(last, roundoff(compute), roundoff(compute), DOUBLE if roundoff(compute) == DOUBLE else SINGLE)
    accumulator = DOUBLE if last == DOUBLE else SINGLE
    operands = [roundoff(dtype) for dtype in (*inputs, output) if dtype in FLOAT_FORMATS and dtype.itemsize > 1]
    operand = max(operands, default=SINGLE)
    return Precision(last, last if output.itemsize > 1 else operand, operand, accumulator)
