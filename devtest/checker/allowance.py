"""How large an error rounding can explain. Pure arithmetic on sizes; docs/checker.md gives the reasoning."""

import math
from dataclasses import dataclass

import torch

from devtest.checker.precision import Precision

# Past this many terms the bound for every order would let nearly anything through.
_MOST_TERMS_IN_ANY_ORDER = 2**17


def rms(values: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(values)) / math.sqrt(max(values.numel(), 1))


@dataclass(frozen=True)
class Model:
    """What is known about the rounding of one output as a whole."""

    precision: Precision
    scale: float
    """The size of a typical element. An element may be far smaller than the values that cancelled to give it."""
    smallest_normal: float
    underflow: float
    terms: int = 1
    """How many input elements one output element depends on."""
    run: int = 1
    """How many of them may be summed in the worst order, in which errors do not cancel."""
    swing: float = 0
    """How far rounding the inputs can move any element, where they are ill conditioned."""
    cancellations: float = 2
    """Roundings of intermediates, at the size of `scale`."""


@dataclass(frozen=True)
class Sizes:
    """For each of some elements of an output. The first `sampled` stand for the whole; the rest are suspects."""

    expected: torch.Tensor
    sampled: int
    slopes: torch.Tensor | None = None
    own_errors: torch.Tensor | None = None
    """The reference's, in the working precision."""


def _summation(model: Model, spread: float, base: float) -> float:
    """Errors of a sum in a random order grow as sqrt(n); in a sorted one, or over equal terms, as n."""
    drift = min(model.run, _MOST_TERMS_IN_ANY_ORDER)
    return model.precision.accumulator * (base + spread * math.sqrt(model.terms) + 0.75 * drift)


def unmeasured(model: Model) -> tuple[float, float]:
    """`(rtol, atol)`: an error within either is allowed with no rerun of the reference."""
    precision, summation = model.precision, _summation(model, spread=3, base=24)
    rtol = precision.output + 5 * precision.intermediate + summation
    atol = (model.cancellations * precision.intermediate + summation) * model.scale + 2 * model.swing + model.underflow
    return rtol, atol


def for_each_element(model: Model, sizes: Sizes) -> torch.Tensor:
    rtol, atol = unmeasured(model)
    allowed = sizes.expected.clamp_min(model.smallest_normal) * rtol + atol
    if sizes.slopes is not None:
        # A few samples may underrate one element's slope, so the typical slope is a floor where that costs little.
        summed = sizes.slopes.clamp_min(float(sizes.slopes[: sizes.sampled].mean()))
        allowed += 5 * model.precision.operand * sizes.slopes + _summation(model, spread=3, base=24) * summed
    if sizes.own_errors is not None:
        # Another order of the same operations errs as much, but on other elements.
        beyond_last = (sizes.own_errors - model.precision.output * sizes.expected).clamp_min_(0)[: sizes.sampled]
        allowed += 3 * sizes.own_errors + max(10 * rms(beyond_last), 2.5 * float(beyond_last.max()))
    return allowed


def for_all_together(model: Model, sizes: Sizes) -> float:
    """The limit on the root mean square of the sampled errors, which is far tighter than the limit on the worst."""
    precision, sample = model.precision, slice(sizes.sampled)
    expected = sizes.expected[sample].clamp_min(model.smallest_normal)
    slopes = torch.zeros_like(expected) if sizes.slopes is None else sizes.slopes[sample]
    size, slope = rms(expected), rms(slopes)
    inside = max(
        1.1 * precision.intermediate * max(size, model.scale * model.cancellations / 2),
        0.85 * precision.operand * slope,
    )
    limit = math.hypot(0.6 * precision.output * size, inside)
    limit += _summation(model, spread=0.8, base=6) * max(size, slope, model.scale)
    if sizes.own_errors is not None:
        limit = max(limit, 2.5 * rms(sizes.own_errors[sample]))
    # A few large elements may hold all the weight, and a mean over few is itself noisy.
    weights = expected.maximum(slopes)
    weights = (weights / weights.max()).square_()
    count = float(weights.sum() ** 2 / weights.square().sum())
    return limit * (1 + 4 / math.sqrt(count)) + model.underflow


def without_common_factor(model: Model, differences: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """A rounded constant or normalizer scales every element alike, so its error does not average out."""
    power = float(torch.vdot(expected, expected).real)
    factor = float(torch.vdot(expected, differences).real) / power if 0 < power < math.inf else 0
    most = 1.5 * model.precision.intermediate
    return differences - expected * min(max(factor, -most), most)
