"""The kinds of input data, each of which exposes bugs that the others hide."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from devtest.tensors.formats import FloatFormat

# Its square overflows half, and its exponential overflows float32 but not the reference's float64.
LARGE_MAGNITUDE = 500.0


@dataclass(frozen=True)
class Pattern:
    description: str
    floats: Callable[[torch.Tensor, FloatFormat], torch.Tensor] = lambda normal, _: normal
    """Makes the values from standard normal ones, in place."""
    sign: int = 0
    """That of every value, where the input's range allows it."""
    whole_range: bool = False
    """Whether integers span all that their sign and range allow."""
    hint: str = ""
    measures_precision: bool = False
    """Whether the data is so well conditioned that errors may be judged in bulk."""
    extreme: bool = False
    """Whether rounding an input may tip the result over: a tie, or a saturated softmax."""
    slack: float = 0
    """Accumulator roundings, at the result's size, that are always allowed: the data is after gross errors."""
    special: tuple[str, str] | None = None
    """The input that holds special values, and which."""


def _large(normal: torch.Tensor, _: FloatFormat) -> torch.Tensor:
    """Of either sign, with magnitudes spread evenly over the powers of ten from 2 up."""
    flat = normal.view(-1)
    if len(flat) > 1:  # however few there are, some come near the limit
        flat[0], flat[-1] = 2 + flat[0].abs(), -2 - flat[-1].abs()
    for part in flat.split(2**16):
        uniform = part.abs().mul_(0.5**0.5).erf_()
        part.copy_(uniform.mul_(math.log(LARGE_MAGNITUDE / 2)).exp_().mul_(2).copysign_(part))
    return normal


def _offset(normal: torch.Tensor, form: FloatFormat) -> torch.Tensor:
    centre = min(LARGE_MAGNITUDE, form.highest / 2)
    return normal.mul_(min(max(0.5, 8 * form.spacing(centre)), centre / 8)).sub_(centre)


def _small(normal: torch.Tensor, form: FloatFormat) -> torch.Tensor:
    return normal.mul_(max(2**-10, form.smallest_normal**0.5))  # squares stay in the normal range


def _heavy_ends(normal: torch.Tensor, _: FloatFormat) -> torch.Tensor:
    # The ends of a short axis are most of the tensor.
    ends = [normal.select(axis, end) for axis, size in enumerate(normal.shape) if size > 8 for end in (0, -1)]
    heavy = [end.abs().mul_(0.5).add_(5).copysign_(end) for end in ends]
    normal.mul_(1 / 32)
    for end, values in zip(ends, heavy, strict=True):
        end.copy_(values)
    return normal


NORMAL = Pattern("ordinary values", measures_precision=True)
POSITIVE = Pattern(
    "all-positive values",
    lambda normal, _: normal.abs_(),
    sign=1,
    whole_range=True,
    measures_precision=True,
    hint="Look for a minimum that starts at 0, or a sum that overflows or saturates.",
)
NEGATIVE = Pattern(
    "all-negative values",
    lambda normal, _: normal.copysign_(-1),
    sign=-1,
    whole_range=True,
    hint="Look for a maximum that starts at 0, padding with 0, or a lost sign.",
)
LARGE = Pattern(
    "large values",
    _large,
    whole_range=True,
    extreme=True,
    hint="Look for an intermediate that overflows, such as an exp or a square.",
)
OFFSET = Pattern(
    "values close together and far from zero",
    _offset,
    sign=-1,
    extreme=True,
    slack=2**16,
    hint="Look for an exp that underflows, or cancellation as in E[x*x] - E[x]*E[x].",
)
SMALL = Pattern("small values", _small, hint="Look for a missing or misplaced epsilon, or a cut-off.")
HEAVY_ENDS = Pattern(
    "values that are largest at the ends of each axis",
    _heavy_ends,
    slack=2**14,
    hint="Look for a first or last term that is dropped or counted twice.",
)
VARIED = (POSITIVE, NEGATIVE, LARGE, OFFSET, SMALL, HEAVY_ENDS)

DENORMALS = "denormals"
SPECIAL_VALUES = ("a NaN", "a NaN at the end", "an inf", "a run of -inf", DENORMALS)


def special(name: str, values: str) -> Pattern:
    description = "denormals" if values == DENORMALS else f"ordinary values with {values} in {name}"
    return Pattern(description, special=(name, values))
