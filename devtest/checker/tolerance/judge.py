"""Decides whether a run's outputs are right. It reruns the reference only as far as it needs to."""

import dataclasses
import math
from collections.abc import Iterator

import torch

from devtest.checker.call import GRAD, Call, Tensors
from devtest.checker.elements import sample_of, sampled, wide
from devtest.checker.inputs.draw import Draw
from devtest.checker.options import Options
from devtest.checker.results import Bug
from devtest.checker.tolerance import explicit
from devtest.checker.tolerance.bias import RoundingBias
from devtest.checker.tolerance.derived import FloatComparison, IntegerComparison
from devtest.checker.tolerance.error_model import Spread, pooled
from devtest.checker.tolerance.judged_output import JudgedOutput, Mismatch, describe_elements
from devtest.checker.tolerance.model_fitting import ModelFitter
from devtest.checker.tolerance.precision import Precision, precision_of, roundoff
from devtest.checker.tolerance.reference_reruns import Reruns
from devtest.compare.rule import Rule
from devtest.tensors import is_integral
from devtest.tensors.formats import FLOAT_FORMATS

_MOST_NUDGES = 10


def _is_settled(found: Mismatch | None, reruns: Reruns) -> bool:
    """Whether an error is so gross that no further measurement could explain it."""
    if found is None or reruns.own is None:
        return False
    return found.excess == math.inf or (found.excess > 1000 and reruns.nudges > 2 and not reruns.draw.pattern.extreme)


class Judge:
    def __init__(self, call: Call, options: Options, first: Draw, seed: int) -> None:
        self._call, self._options, self._seed = call, options, seed
        self._first = Reruns(call, first, seed)
        self._floats = [x.dtype for x in first.inputs.values() if not is_integral(x.dtype)]
        self._fitter = ModelFitter(self._first)
        self._biases: dict[str, RoundingBias] = {}
        self._spreads: dict[str, dict[int, Spread]] = {}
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
            judge = self._not_finite if draw.pattern.only_finiteness else self._judge
            if len(output.sample) and (found := judge(output, reruns)):
                return found
        return None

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
        if is_integral(actual.dtype) or (actual.itemsize > 1 and actual.sum().isfinite()):
            return None
        wrong = ~wide(actual).isfinite() & (wide(expected).abs() < FLOAT_FORMATS[actual.dtype].highest ** 0.5)
        reruns.measure_own()
        if (own := (reruns.own or {}).get(name)) is not None:
            wrong &= wide(own).isfinite()
        index = output.with_suspects(wrong.view(-1).nonzero().view(-1))[len(output.sample) :]
        if not len(index):
            return None
        return Mismatch(name, describe_elements(name, actual, expected, index, int(index[0]), 0), wrong=index)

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
        floats = FloatComparison(output, model, draw.pattern.may_overflow)
        for _ in self._measurements(output, reruns, precision):
            own = (reruns.own or {}).get(name)
            # An answer that is coarser than the kernel's arithmetic is no yardstick for it.
            if own is not None and (own.dtype not in FLOAT_FORMATS or roundoff(own.dtype) > precision.intermediate):
                own = None
            found = floats.mismatch(self._fitter.measured(model, name, reruns), reruns, own)
            if (found is None and not (floats.spread and floats.spread.ratio > 1)) or _is_settled(found, reruns):
                break
        if not self._options.tolerance_for(name, dtype).is_explicit:
            self.blind[name] = self.blind.get(name, True) and floats.is_blind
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
