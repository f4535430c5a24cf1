"""What the draws of a check have shown so far about one output, and whether that convicts it or calls for more."""

import torch

from devtest.checker.call import GRAD, Call
from devtest.checker.inputs.draw import Draw
from devtest.checker.inputs.sampling import varies
from devtest.checker.tolerance.averages.bias import RoundingBias
from devtest.checker.tolerance.averages.spread import Spread, pooled
from devtest.checker.tolerance.averages.steady_error import SteadyError, Sums
from devtest.checker.tolerance.derived import FloatComparison
from devtest.checker.tolerance.error_model import ErrorModel
from devtest.checker.tolerance.judged_output import Mismatch
from devtest.tensors import is_integral

_LASTING = 8


class Evidence:
    def __init__(self, call: Call, name: str, dtype: torch.dtype) -> None:
        self._name, self.bias = name, RoundingBias(dtype)
        self._can_redraw = any(map(varies, call.inputs.values()))
        floats = [spec for spec in call.inputs.values() if not is_integral(spec.dtype)]
        self._is_partly_fixed = not (self._can_redraw and all(map(varies, floats)))
        # By the draw's number, since one draw may be run many times.
        self._spreads: dict[int, Spread] = {}
        self._sums: dict[str, dict[int, Sums]] = {}
        self._breakdowns: dict[int, bool] = {}

    def add(self, draw: Draw, floats: FloatComparison, model: ErrorModel) -> Mismatch | None:
        """For a run in which no single element is wrong."""
        if not draw.pattern.measures_precision:
            return None
        return (
            self._lasting_breakdown(draw, floats, model)
            or self._wrong_factor(draw, floats, model)
            or self._too_spread(draw, floats.spread)
        )

    def is_doubtful(self, is_cheap: bool) -> bool:
        """Whether the errors may be too large or one-sided, but are too few to tell."""
        if self._spreads and (
            (spread := pooled(self._spreads.values())).is_doubtful or (is_cheap and spread.is_scanty)
        ):
            return True
        breaks_often = sum(self._breakdowns.values()) > len(self._breakdowns) / 2
        may_be_scaled = any(self._steady_error(what).is_doubtful(is_cheap) for what in self._sums)
        return breaks_often or may_be_scaled or self.bias.is_doubtful

    def _lasting_breakdown(self, draw: Draw, floats: FloatComparison, model: ErrorModel) -> Mismatch | None:
        """One unlucky rounding may spoil a large share of few outputs. A faulty method does so in most draws."""
        self._breakdowns[draw.number] = floats.shares_a_breakdown
        is_lasting = sum(self._breakdowns.values()) >= max(_LASTING, len(self._breakdowns) / 2)
        if not floats.shares_a_breakdown or (self._can_redraw and not is_lasting):
            return None
        if (found := floats.breakdown(model)) is None or not self._can_redraw:
            return found
        text = f"{found.text}\nThe reference too does this in the working precision."
        return Mismatch(self._name, text, is_slight=True)

    def _steady_error(self, what: str) -> SteadyError:
        draws = self._sums[what].values()
        return SteadyError(draws, self._can_redraw, self._is_partly_fixed, self._name.endswith(GRAD))

    def _wrong_factor(self, draw: Draw, floats: FloatComparison, model: ErrorModel) -> Mismatch | None:
        factors = {self._name: floats.uniform_factor} if floats.uniform_factor else {}
        for what, sums in floats.steady.items():
            self._sums.setdefault(what, {})[draw.number] = sums
            if (steady := self._steady_error(what)).is_damning:
                factors[what] = steady.factor
        if not factors:
            return None
        what, factor = factors.popitem()
        share, way = abs(factor) * model.precision.operand, "large" if factor > 0 else "small"
        return Mismatch(self._name, f"On average {what} is {share:.1%} too {way}.", is_slight=True)

    def _too_spread(self, draw: Draw, spread: Spread | None) -> Mismatch | None:
        if spread is None:
            return None
        if draw.pattern.is_ordinary and not spread.is_damning:
            self._spreads[draw.number] = spread
            spread = pooled(self._spreads.values())
        if not spread.is_damning:
            return None
        text = f"On average the errors of {self._name} are {spread.ratio:.2g} times the most that rounding explains."
        return Mismatch(self._name, text, is_slight=True)
