"""Recognises errors that come from a shorter float format than the operator should use."""

import torch

from devtest.checker.elements import wide
from devtest.checker.tolerance.error_model import effective_count, rms
from devtest.checker.tolerance.precision import roundoff
from devtest.checker.tolerance.reference_reruns import Reruns
from devtest.tensors.formats import dtype_name

_SHORT_FORMATS = {"TF32 or half": 10, "bfloat16": 7, "float32": 23}


def shorter_output(actual: torch.Tensor, expected: torch.Tensor, dtype: torch.dtype) -> str | None:
    """Says so if every value went through a shorter format than the output's."""
    for short in (torch.bfloat16, torch.float16, torch.float32):
        if roundoff(short) > roundoff(dtype) and not actual.is_complex():
            lost = (wide(expected.to(short)) - expected).abs() > roundoff(short) / 8 * expected.abs()
            if torch.equal(wide(actual.to(short)), actual) and len(actual[lost].unique()) >= 8:
                return f"Every value is a {dtype_name(short)} number, so the result passes through {dtype_name(short)}."
    return None


def shorter_inputs(
    reruns: Reruns, name: str, index: torch.Tensor, actual: torch.Tensor, errors: torch.Tensor, operand: float
) -> str | None:
    """Says so if rounding the reference's inputs to a shorter format reproduces the `errors` at `index`."""
    # Few elements must agree more closely.
    near = rms(errors) * min(0.5, 2e-3 ** (1 / effective_count(errors)))
    for label, bits in _SHORT_FORMATS.items():
        for truncate in (False, True) if 2.0 ** -(bits + 1) > operand else ():
            answer = reruns.with_short_inputs(bits, truncate).get(name)
            if answer is not None and rms((wide(answer.view(-1)[index]) - actual).nan_to_num_(0, 0, 0)) < near:
                return f"The errors are those of inputs {'truncated' if truncate else 'rounded'} to {label}."
    return None
