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


BFLOAT16, SINGLE, DOUBLE = roundoff(torch.bfloat16), roundoff(torch.float32), roundoff(torch.float64)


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

    @property
    def hides_steady_errors(self) -> bool:
        """Whether the allowance for each element admits an error of a percent, which their mean can still show."""
        return self.operand == BFLOAT16 >= self.output


def precision_of(
    output: torch.dtype, inputs: Iterable[torch.dtype], compute: torch.dtype | str | None, is_declared: bool
) -> Precision:
    """Kernels store float8, but never compute in it; and they add up 16-bit numbers in float32.

    `is_declared` says that the user chose the output's dtype. An operator cannot loosen its own tolerance by
    returning a shorter dtype than it was given: that buys it the last rounding and no more.
    """
    last = roundoff(output) if output in FLOAT_FORMATS else 0
    if compute is not None:
        return Precision(last, roundoff(compute), roundoff(compute), DOUBLE if roundoff(compute) == DOUBLE else SINGLE)
    operands = [roundoff(dtype) for dtype in inputs if dtype.itemsize > 1]
    if last and output.itemsize > 1 and (is_declared or not operands):
        operands.append(last)
    operand = max(operands, default=SINGLE)
    return Precision(last, min(last, operand), operand, DOUBLE if last == DOUBLE else SINGLE)
