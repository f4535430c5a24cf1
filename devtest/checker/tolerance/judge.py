"""Decides whether a run's outputs are right. It reruns the reference only as far as it needs to."""

import dataclasses
import functools
import math
from collections.abc import Iterator

import torch

from devtest.checker.call import GRAD, Call, Tensors
from devtest.checker.elements import sample_of, sampled, wide
from devtest.checker.inputs.draw import Draw
from devtest.checker.inputs.patterns import Pattern, with_small_states
from devtest.checker.inputs.sampling import varies
from devtest.checker.options import Options
from devtest.checker.results import Bug
from devtest.checker.tolerance import error_model, explicit, special_values
from devtest.checker.tolerance.bias import RoundingBias
from devtest.checker.tolerance.derived import FloatComparison, IntegerComparison
from devtest.checker.tolerance.distances import all_within
from devtest.checker.tolerance.error_model import ErrorModel, Spread, pooled
from devtest.checker.tolerance.judged_output import JudgedOutput, Mismatch, describe_elements
from devtest.checker.tolerance.model_fitting import ModelFitter
from devtest.checker.tolerance.precision import SINGLE, Precision, precision_of, roundoff
from devtest.checker.tolerance.reference_reruns import Reruns
from devtest.checker.tolerance.steady_error import SteadyError, Sums
from devtest.compare.rule import Rule
from devtest.tensors import is_integral
from devtest.tensors.formats import FLOAT_FORMATS

_MOST_NUDGES, _NUDGES_FOR_WEIGHTS = 10, 4
_LASTING = 8
_SUMMABLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _is_settled(found: Mismatch | None, reruns: Reruns) -> bool:
    """Whether an error is so gross that no further measurement could explain it."""
    if found is None or reruns.own is None:
        return False
    is_smooth = reruns.nudges > 2 and not reruns.draw.pattern.extreme and not reruns.kinks
    return found.excess == math.inf or (found.excess > 1000 and is_smooth)


def _has_overflowed(draw: Draw, outputs: Tensors) -> bool:
    return any((wide(outputs[name]).isinf() & x.isfinite()).any() for name, x in draw.forward_answers.items())


class Judge:
    def __init__(self, call: Call, options: Options, first: Draw, seed: int) -> None:
        self._call, self._options, self._seed = call, options, seed
        self._first = Reruns(call, first, seed)
        self._floats = [x.dtype for x in first.inputs.values() if not is_integral(x.dtype)]
        self._can_redraw = any(map(varies, call.inputs.values()))
        self._fitter = ModelFitter(self._first)
        self._biases: dict[str, RoundingBias] = {}
        self._spreads: dict[str, dict[int, Spread]] = {}
        self._steady: dict[str, dict[int, Sums]] = {}
        self._breakdowns: dict[str, dict[int, bool]] = {}
        self._searched: set[str] = set()
        self.blind: dict[str, bool] = {}
        """For each output: whether zeros would have passed for it in every run."""

    def mismatch(self, draw: Draw, outputs: Tensors) -> Mismatch | None:
        reruns = self.reruns(draw)
        for name, actual in outputs.items():
            if (expected := draw.expected.get(name)) is None:
                continue
            if actual.shape != expected.shape:
                text = f"{name} has shape {tuple(actual.shape)}, but should have {tuple(expected.shape)}."
                return Mismatch(name, text, Bug.WRONG_SHAPE)
            if name.endswith(GRAD) and not draw.pattern.judges_gradients:
                continue
            output = self._output(name, actual, expected)
            judge = self._not_finite if draw.pattern.only_finiteness else self._with_special_values
            found = judge(output, reruns) if len(output.sample) else None
            # A backward pass may start from the result, so nothing is owed once that has rightly overflowed.
            if found and not (name.endswith(GRAD) and draw.pattern.may_overflow and _has_overflowed(draw, outputs)):
                return found
        return None

    @functools.cached_property
    def pattern_for_updates(self) -> Pattern | None:
        """Data that shows an in-place update clearly, if on ordinary values it is small."""
        shares = {name: x for name, x in self._fitter.small_updates.items() if self._call.inputs[name].is_free}
        return with_small_states(self._call.inputs, shares) if shares else None

    def reruns(self, draw: Draw) -> Reruns:
        return self._first if draw is self._first.draw else Reruns(self._call, draw, self._seed)

    def biased_output(self, final: bool) -> Mismatch | None:
        for name, evidence in self._biases.items():
            if text := evidence.verdict(final):
                return Mismatch(name, f"{name} {text}", Bug.BIASED_ROUNDING)
        return None

    def _output(self, name: str, actual: torch.Tensor, expected: torch.Tensor) -> JudgedOutput:
        if (defined := self._call.masks.get(name)) is None:
            return JudgedOutput(name, actual, expected, None, sample_of(actual.numel(), actual.device))
        return JudgedOutput(name, actual, expected, defined, sampled(defined.nonzero()))

    def _not_finite(self, output: JudgedOutput, reruns: Reruns) -> Mismatch | None:
        """Blames a NaN or an infinity where the reference has an ordinary number, in the working precision too."""
        name, actual, expected = output.name, output.actual, output.expected
        if is_integral(actual.dtype) or (actual.dtype in _SUMMABLE and actual.sum().isfinite()):
            return None
        wrong = ~wide(actual).isfinite() & (wide(expected).abs() < FLOAT_FORMATS[actual.dtype].highest ** 0.5)
        reruns.measure_own()
        if (own := (reruns.own or {}).get(name)) is not None:
            wrong &= wide(own).isfinite()
        index = output.with_suspects(wrong.view(-1).nonzero().view(-1))[len(output.sample) :]
        if not len(index):
            return None
        return Mismatch(name, describe_elements(name, actual, expected, index, int(index[0]), 0), wrong=index)

    def _with_special_values(self, output: JudgedOutput, reruns: Reruns) -> Mismatch | None:
        found, planted = self._judge(output, reruns), reruns.draw.pattern.planted
        if planted and found:
            rest = special_values.without_open_elements(output, planted, reruns)
            found = self._judge(rest, reruns) if len(rest.sample) else None
        if planted and planted.value == 0 and not found:
            return special_values.wrong_sign_of_zero(output, planted, reruns)
        return found

    def _judge(self, output: JudgedOutput, reruns: Reruns) -> Mismatch | None:
        name, actual, draw = output.name, output.actual, reruns.draw
        tolerance = self._options.tolerance_for(name, actual.dtype)
        if not tolerance.is_explicit:
            found = self._derived(output, reruns)
            if found or (tolerance.bias is None and tolerance.mean_error is None):
                return found
        if tolerance.is_explicit:
            atol, rtol = tolerance.atol or 0, tolerance.rtol or 0
            if not is_integral(actual.dtype):
                # The user chose atol for results of the ordinary size.
                scale, ordinary = self._fitter.scales(output, draw)
                atol *= max(1, scale / ordinary) if ordinary else 1
            rule = Rule(rtol, atol, equal_nan=True)
            found = explicit.by_elements(output, rule, draw.pattern.may_overflow)
            self.blind[name] = self.blind.get(name, True) and explicit.lets_zeros_pass(output, rule)
            # Nor does a fixed tolerance suit data that the checker made ill conditioned.
            if found and not (draw.pattern.may_leave_domain and (atol or rtol) and not self._derived(output, reruns)):
                return found
        if not draw.pattern.is_ordinary or (tolerance.bias is None and tolerance.mean_error is None):
            return None
        return explicit.by_averages(output, tolerance)

    def _derived(self, output: JudgedOutput, reruns: Reruns) -> Mismatch | None:
        is_declared = output.name in self._call.written or output.name.endswith(GRAD)
        precision = precision_of(output.actual.dtype, self._floats, self._options.compute_dtype, is_declared)
        if not is_integral(output.actual.dtype):
            return self._floats_mismatch(output, reruns, precision)
        integers = IntegerComparison(output)
        for _ in self._measurements(output, reruns, precision):
            if (found := integers.mismatch(reruns)) is None:
                break
        return found

    def _floats_mismatch(self, output: JudgedOutput, reruns: Reruns, precision: Precision) -> Mismatch | None:
        name, dtype, draw = output.name, output.actual.dtype, reruns.draw
        model = self._fitter.unmeasured(output, draw, precision)
        limits = error_model.unmeasured(model)
        if self._needs_only_a_verdict(output, draw) and all_within(output.actual, output.expected, *limits):
            return None
        floats = FloatComparison(output, model, draw.pattern.may_overflow, self._fitter.before_update(output, draw))
        for _ in self._measurements(output, reruns, precision):
            own = (reruns.own or {}).get(name)
            # An answer that is coarser than the kernel's arithmetic is no yardstick for it.
            if own is not None and (own.dtype not in FLOAT_FORMATS or roundoff(own.dtype) > precision.intermediate):
                own = None
            found = floats.mismatch(self._fitter.measured(model, name, reruns), reruns, own)
            is_suspect = floats.steady and floats.steady.is_suspect and reruns.nudges < _NUDGES_FOR_WEIGHTS
            if not (found or is_suspect or (floats.spread and floats.spread.ratio > 1)) or _is_settled(found, reruns):
                break
        if not self._options.tolerance_for(name, dtype).is_explicit:
            self.blind[name] = self.blind.get(name, True) and floats.is_blind
        if found is None and draw.pattern.measures_precision:
            found = self._lasting_breakdown(name, draw, floats, model)
        if found is None and floats.steady:
            self._steady.setdefault(name, {})[draw.number] = floats.steady
            found = self._off_by_a_factor(name, precision, floats.uniform_factor)
        if found is None and floats.spread:
            found = self._too_spread(name, draw, floats.spread)
        if draw is self._first.draw and name not in self._searched and self._options.compute_dtype is None:
            self._searched.add(name)
            if (found is None or found.is_slight) and (text := floats.shorter_format(model, reruns, bool(found))):
                text, wrong = (f"{found.text}\n{text}", found.wrong) if found else (f"In {name}: {text}", None)
                return Mismatch(name, text, Bug.LOST_PRECISION, wrong)
        if dtype == torch.float64 or draw.pattern.special or floats.sampled[0].is_complex():
            return found
        if found is None:
            self._biases.setdefault(name, RoundingBias(dtype)).add(draw.number, *floats.sampled)
        elif found.is_slight:
            evidence = RoundingBias(dtype)
            evidence.add(draw.number, *floats.sampled)
            if text := evidence.verdict(final=True):
                return dataclasses.replace(found, text=f"{found.text}\nIt {text}", bug=Bug.BIASED_ROUNDING)
        return found

    def _needs_only_a_verdict(self, output: JudgedOutput, draw: Draw) -> bool:
        """Whether nothing is to be learnt from the errors if all are small. That saves most of a run's work."""
        bias = self._biases.get(output.name)
        is_known = not self.blind.get(output.name, True) and not (bias and bias.wants_more)
        return is_known and output.defined is None and not draw.pattern.measures_precision

    def _lasting_breakdown(self, name: str, draw: Draw, floats: FloatComparison, model: ErrorModel) -> Mismatch | None:
        """One unlucky rounding may spoil a large share of few outputs. A faulty method does so in most draws."""
        draws = self._breakdowns.setdefault(name, {})
        draws[draw.number] = floats.shares_a_breakdown
        if not floats.shares_a_breakdown:
            return None
        if not self._can_redraw:
            return floats.breakdown(model)
        if sum(draws.values()) < max(_LASTING, len(draws) / 2) or not (found := floats.breakdown(model)):
            return None
        return Mismatch(name, f"{found.text}\nThe reference too does this in the working precision.", is_slight=True)

    def _steady_error(self, name: str) -> SteadyError:
        floats = [varies(spec) for spec in self._call.inputs.values() if not is_integral(spec.dtype)]
        return SteadyError(
            self._steady[name].values(), self._can_redraw, not (self._can_redraw and all(floats)), name.endswith(GRAD)
        )

    def _off_by_a_factor(self, name: str, precision: Precision, uniform: float) -> Mismatch | None:
        steady = self._steady_error(name)
        if not (factor := steady.factor if steady.is_damning else uniform):
            return None
        share, what = (
            factor * precision.operand,
            f"the change of {name}" if name in self._fitter.small_updates else name,
        )
        text = f"On average {what} is {abs(share):.1%} too {'large' if share > 0 else 'small'}."
        return Mismatch(name, text, is_slight=True)

    def _too_spread(self, name: str, draw: Draw, spread: Spread) -> Mismatch | None:
        if draw.pattern.is_ordinary and not spread.is_damning:
            spreads = self._spreads.setdefault(name, {})
            spreads[draw.number] = spread
            spread = pooled(spreads.values())
        if not spread.is_damning:
            return None
        text = f"On average the errors of {name} are {spread.ratio:.2g} times the most that rounding explains."
        return Mismatch(name, text, is_slight=True)

    def is_in_doubt(self, is_cheap: bool) -> bool:
        """Whether some output's errors may be too large or one-sided, but are too few to tell."""
        spreads = [pooled(spreads.values()) for spreads in self._spreads.values()]
        if is_cheap and any(each.is_scanty for each in spreads):
            return True
        if any(sum(draws.values()) > len(draws) / 2 for draws in self._breakdowns.values()):
            return True
        if any(self._steady_error(name).is_doubtful(is_cheap) for name in self._steady):
            return True
        return any(each.is_doubtful for each in spreads) or any(each.is_doubtful for each in self._biases.values())

    def _measurements(self, output: JudgedOutput, reruns: Reruns, precision: Precision) -> Iterator[None]:
        """Yields at once, then after each further measurement, the cheapest first."""
        yield
        if self._floats and reruns.own is None:
            reruns.measure_own()
            yield
        is_float, extreme = not is_integral(output.actual.dtype), reruns.draw.pattern.extreme
        limits = {output.name: FLOAT_FORMATS[output.actual.dtype].highest} if is_float else {}
        while (is_float or (extreme and self._floats)) and reruns.nudges < _MOST_NUDGES:
            reruns.nudge()
            yield
            if extreme:
                reruns.shake(precision.operand, limits)
                yield
            if is_float and self._first.terms is None and reruns.nudges > 1:
                self._first.count_terms()
                yield
        if is_float and precision.accumulator == SINGLE and reruns.inner_errors is None:
            reruns.measure_inner_errors()
            yield
