"""Finds an error that scales every result alike.

In bfloat16 an error of 1% hides within the rounding of each element. But rounding errors cancel in a weighted mean,
and a wrong factor does not. Errors here are in units of one rounding, which is 0.39% in bfloat16.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import torch

# A rounded constant or two may scale every result this much in every draw.
_CONSTANTS = 1.7
# So may a rounded sum and its rounded reciprocal, but by another amount in each draw.
_NORMALIZERS, _NORMALIZERS_DEVIATION = 2.1, 0.5
_ROUNDING_DEVIATION = 0.45
_DEVIATIONS = 4
_ONE_PERCENT, _TEN_PERCENT = 2.4, 25
_FEW_DRAWS, _MANY_DRAWS, _MANY_ELEMENTS = 4, 32, 32


@dataclass(frozen=True)
class Sums:
    """What one draw adds to a least-squares fit of `errors = factor * targets`."""

    weight: float
    error: float
    own_error: float
    """That of the reference in the working precision."""
    slope: float
    scatter: tuple[float, float, float]
    """The coefficients of the fit's variance, as a polynomial in the factor."""
    count: int

    @property
    def is_suspect(self) -> bool:
        return abs(self.error) > 0.75 * _CONSTANTS * self.weight


def sums_of(
    targets: torch.Tensor, errors: torch.Tensor, own_errors: torch.Tensor, slopes: torch.Tensor, sizes: torch.Tensor
) -> Sums:
    """`targets` are what a wrong factor would scale, and `sizes` what each element's rounding is relative to."""
    # Several roundings of the inputs may go through a steep slope, and the reference's own error shows hidden ones.
    noise = (sizes + 2.5 * (slopes - 1.5 * sizes).clamp_min(0)).maximum(own_errors.abs() / 1.5)
    x, y, own, slope = (torch.stack([targets, errors, own_errors, slopes]) / noise).nan_to_num_(0, 0, 0)
    xx, xy = x * x, x * y
    terms = torch.stack([xx, xy, x * own, x.abs() * slope, xy * xy, xy * xx, xx * xx, xx.sign()])
    weight, error, own_error, steepness, first, second, third, count = terms.sum(1).tolist()
    return Sums(weight, error, own_error, steepness, (first, -2 * second, third), int(count))


def uniform_factor(expected: torch.Tensor, errors: torch.Tensor, own_errors: torch.Tensor) -> float:
    """The factor by which the results of an elementwise operator are all off alike, or 0.

    Where slopes are steep, `SteadyError` allows for rounded inputs. But those would scatter the errors as widely.
    """
    counted = (expected.abs() >= expected.abs().median() / 16) & (expected != 0)
    if len(shares := ((errors - own_errors) / expected)[counted]) < 5:
        return 0
    scatter, factor = (float(x) for x in torch.std_mean(shares))
    is_new = abs(float((errors / expected)[counted].mean())) > _NORMALIZERS
    margin = _DEVIATIONS * max(scatter, _ROUNDING_DEVIATION) / math.sqrt(len(shares))
    return factor if is_new and abs(factor) > max(1.5 * _NORMALIZERS, _DEVIATIONS * scatter) + margin else 0


class SteadyError:
    """The fit over all the draws of one output.

    Args:
        draws: Equal ones count once.
        can_redraw: Whether more data can be had.
        is_partly_fixed: Whether some float input is the same in every draw, so that a normalizer's error may be too.
        is_gradient: A backward pass uses the forward's rounded normalizers several times over.
    """

    def __init__(self, draws: Collection[Sums], can_redraw: bool, is_partly_fixed: bool, is_gradient: bool) -> None:
        draws = {draw for draw in draws if draw.weight}
        self._draws, self._can_redraw = len(draws), can_redraw
        self._is_enough = not can_redraw or len(draws) >= _FEW_DRAWS or sum(x.count for x in draws) >= _MANY_ELEMENTS
        self.factor = self._excess = self._deviation = self._between_draws = self._allowed = 0.0
        weight, error = sum(draw.weight for draw in draws), sum(draw.error for draw in draws)
        # If each element passed with more than this, the results are mostly noise, as what is left of a cancellation.
        if abs(error) >= _TEN_PERCENT * weight:
            return
        self.factor = error / weight
        own = sum(draw.own_error for draw in draws) / weight
        self._excess = max(self.factor - max(own, 0), min(own, 0) - self.factor)
        scatter = sum(term * self.factor**power for draw in draws for power, term in enumerate(draw.scatter))
        self._deviation = math.sqrt(max(scatter / weight, _ROUNDING_DEVIATION**2) / weight)
        uses = 1.5 if is_gradient else 1
        # A constant that scales an input reaches the result through its slope.
        slope = sum(draw.slope for draw in draws) / weight
        self._allowed = max(uses * _NORMALIZERS if is_partly_fixed else _CONSTANTS, slope)
        if not is_partly_fixed:
            self._between_draws = uses * _NORMALIZERS_DEVIATION * math.hypot(*(x.weight for x in draws)) / weight

    @property
    def is_damning(self) -> bool:
        margin = _DEVIATIONS * (self._deviation + self._between_draws)
        return self._is_enough and self._excess > self._allowed + margin

    def is_doubtful(self, is_cheap: bool) -> bool:
        """Whether more draws might well be damning."""
        might_hide = is_cheap and self._draws < _MANY_DRAWS and self._excess + 3 * self._deviation > _ONE_PERCENT
        return self._can_redraw and (self._excess > self._allowed or might_hide)
