"""Judges an output by the limits that the user gave."""

import torch

from devtest.checker.errors import float_errors, integer_errors, rounded, sizes_of, typical, wide
from devtest.checker.failures import Bug
from devtest.checker.mismatch import Mismatch, elementwise
from devtest.checker.options import Tolerance
from devtest.tensors import is_integral


def _errors_and_sizes(actual: torch.Tensor, stored: torch.Tensor, lenient: bool) -> tuple[torch.Tensor, torch.Tensor]:
    if is_integral(actual.dtype):
        return integer_errors(actual, stored), stored.double().abs_()
    wanted = wide(stored, actual)
    return float_errors(wide(actual, stored), wanted, actual.dtype, lenient), sizes_of(wanted, actual.dtype)


def _stored(expected: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Rounded, but for what overflows: an infinity may stand for that, and only that is known of it."""
    stored = rounded(expected, dtype)
    return stored if is_integral(dtype) else torch.where(wide(stored).isfinite(), wide(stored), wide(expected))


def by_elements(
    name: str,
    actual: torch.Tensor,
    expected: torch.Tensor,
    index: torch.Tensor,
    atol: float,
    rtol: float,
    lenient: bool,
) -> tuple[Mismatch | None, bool]:
    """The mismatch among the flat positions `index`, and whether the tolerance would let zeros pass for them all."""
    stored = _stored(expected, actual.dtype)
    errors, sizes = _errors_and_sizes(actual.view(-1)[index], stored.view(-1)[index], lenient)
    allowed = atol + rtol * sizes
    mismatch = elementwise(name, actual, stored, index, errors, allowed, sizes.clamp_min(typical(sizes)))
    return mismatch, bool((sizes <= allowed).all())


def by_averages(name: str, actual: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> Mismatch | None:
    """Takes flat tensors that have passed element by element."""
    got, wanted = wide(actual, expected), wide(rounded(expected, actual.dtype), actual)
    errors = (got - wanted) / (1 if is_integral(actual.dtype) else wanted.abs().clamp_min(1))
    finite = errors.isfinite()
    errors, wanted = errors[finite], wanted[finite]
    bias = max(float(errors.mean().abs()), float((errors * wanted.sgn().conj()).mean().abs()))
    if tolerance.bias is not None and bias > tolerance.bias:
        return Mismatch(
            name, f"{name} has a bias of {bias:.3g}, above the limit of {tolerance.bias:g}.", Bug.BIASED_ROUNDING
        )
    if tolerance.mean_error is not None and (mean := float(errors.abs().mean())) > tolerance.mean_error:
        text = f"{name} has a mean error of {mean:.3g}, above the limit of {tolerance.mean_error:g}."
        return Mismatch(name, text, Bug.LOST_PRECISION)
    return None
