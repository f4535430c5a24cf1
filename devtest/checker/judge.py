"""Decides whether a run's outputs are right. It reruns the reference only as far as it needs to."""

import dataclasses
import math
from collections.abc import Iterator

import torch

from devtest.checker import data_patterns, explicit_tolerance, traits
from devtest.checker.allowance import Spread, pooled
from devtest.checker.call import GRAD, Call, Tensors
from devtest.checker.case import Case
from devtest.checker.derived_tolerance import FloatComparison, IntegerComparison
from devtest.checker.distances import sample_of, wide
from devtest.checker.error_signatures import Leaning
from devtest.checker.failures import Bug
from devtest.checker.mismatch import Mismatch, describe_elements
from devtest.checker.modeller import Modeller
from devtest.checker.options import Options
from devtest.checker.precision import Precision, precision_of, roundoff
from devtest.checker.reference_reruns import Reruns
from devtest.checker.subject import Subject
from devtest.compare.engine import find_mismatches
from devtest.compare.rule import Rule
from devtest.tensors import is_integral
from devtest.tensors.formats import FLOAT_FORMATS

_MOST_NUDGES = 10


def _is_settled(found: Mismatch | None, reruns: Reruns) -> bool:
    """Whether an error is so gross that no further measurement could explain it."""
    if found is None or reruns.own is None:
        return False
    return found.excess == math.inf or (found.excess > 1000 and reruns.nudges > 2 and not reruns.case.pattern.extreme)


class Judge:
    def __init__(self, call: Call, options: Options, first: Case, seed: int) -> None:
        self._call, self._options, self._seed = call, options, seed
        self._first = Reruns(call, first, seed)
        self._floats = [x.dtype for x in first.inputs.values() if not is_integral(x.dtype)]
        self._modeller = Modeller(self._first)
        self._leanings: dict[str, Leaning] = {}
        self._spreads: dict[str, dict[int, Spread]] = {}
        self._searched: set[str] = set()
        self.blind: dict[str, bool] = {}
        """For each output: whether zeros would have passed for it in every run."""

    def mismatch(self, case: Case, outputs: Tensors) -> Mismatch | None:
        reruns = self._first if case is self._first.case else Reruns(self._call, case, self._seed)
        for name, actual in outputs.items():
            if (expected := case.expected.get(name)) is None:
                continue
            if actual.shape != expected.shape:
                text = f"{name} has shape {tuple(actual.shape)}, but should have {tuple(expected.shape)}."
                return Mismatch(name, text, Bug.WRONG_SHAPE)
            if name.endswith(GRAD) and not case.pattern.judges_gradients:
                continue
            subject = self._subject(name, actual, expected)
            judge = self._not_finite if case.pattern.only_finiteness else self._judge
            if len(subject.sample) and (found := judge(subject, reruns)):
                return found
        return None

    def is_beyond_working_precision(self, case: Case) -> bool:
        """Whether the reference raises on these inputs in float32, though not on the ordinary ones."""
        return bool(self._first.in_float32) and not Reruns(self._call, case, self._seed).in_float32

    def is_exact_in_working_precision(self, case: Case) -> bool:
        """Whether the reference's outputs are the same there, as they are if it only moves and chooses values."""
        reruns = Reruns(self._call, case, self._seed)
        reruns.measure_own()
        pairs = ((own, case.expected[name]) for name, own in (reruns.own or {}).items() if not name.endswith(GRAD))
        return all(answer is None or torch.equal(wide(own), wide(answer)) for own, answer in pairs)

    def may_hold_a_mask(self) -> bool:
        """Whether the operator is of softmax's kind, which alone has to be right however low its inputs lie."""
        return traits.ignores_a_shift(self._first)

    def overflows(self, case: Case, outputs: Tensors) -> bool:
        """Whether an output is not finite, or the reference in float32 gives nothing like its answer."""
        if not all(wide(values).isfinite().all() for name, values in outputs.items() if not name.endswith(GRAD)):
            return True
        single = Reruns(self._call, case, self._seed).in_float32
        pairs = ((own, case.expected[name]) for name, own in single.items() if not name.endswith(GRAD))
        rule = Rule(rtol=2**-10, atol=2**-100)
        return any(answer is not None and find_mismatches(own, answer, rule) for own, answer in pairs)

    def biased_output(self, final: bool) -> Mismatch | None:
        for name, leaning in self._leanings.items():
            if text := leaning.verdict(final):
                return Mismatch(name, f"{name} {text}", Bug.BIASED_ROUNDING)
        return None

    def _subject(self, name: str, actual: torch.Tensor, expected: torch.Tensor) -> Subject:
        if (defined := getattr(self._call.written.get(name), "defined", None)) is None:
            return Subject(name, actual, expected, None, sample_of(actual.numel()))
        positions = defined.reshape(-1).nonzero().view(-1)
        return Subject(name, actual, expected, defined.reshape(-1), positions[sample_of(len(positions))])

    def _not_finite(self, subject: Subject, reruns: Reruns) -> Mismatch | None:
        """Blames a NaN or an infinity where the reference has an ordinary number, in the working precision too."""
        name, actual, expected = subject.name, subject.actual, subject.expected
        if is_integral(actual.dtype) or (actual.itemsize > 1 and actual.sum().isfinite()):
            return None
        wrong = ~wide(actual).isfinite() & (wide(expected).abs() < FLOAT_FORMATS[actual.dtype].highest ** 0.5)
        reruns.measure_own()
        if (own := (reruns.own or {}).get(name)) is not None:
            wrong &= wide(own).isfinite()
        index = subject.with_suspects(wrong.view(-1).nonzero().view(-1))[len(subject.sample) :]
        if not len(index):
            return None
        return Mismatch(name, describe_elements(name, actual, expected, index, int(index[0]), 0), wrong=index)

    def _judge(self, subject: Subject, reruns: Reruns) -> Mismatch | None:
        name, actual, case = subject.name, subject.actual, reruns.case
        tolerance = self._options.tolerance_for(name, actual.dtype)
        if not tolerance.is_explicit:
            found = self._derived(subject, reruns)
            if found or (tolerance.bias is None and tolerance.mean_error is None):
                return found
        if tolerance.is_explicit:
            atol, rtol = tolerance.atol or 0, tolerance.rtol or 0
            if not is_integral(actual.dtype):
                # The user chose atol for results of the ordinary size.
                scale, ordinary = self._modeller.scales(subject, case)
                atol *= max(1, scale / ordinary) if ordinary else 1
            rule = Rule(rtol, atol, equal_nan=True)
            found = explicit_tolerance.by_elements(subject, rule, case.may_overflow)
            self.blind[name] = self.blind.get(name, True) and explicit_tolerance.lets_zeros_pass(subject, rule)
            # Nor does a fixed tolerance suit data that the checker made ill conditioned.
            if found and not (case.may_leave_domain and (atol or rtol) and not self._derived(subject, reruns)):
                return found
        if case.pattern is not data_patterns.NORMAL or (tolerance.bias is None and tolerance.mean_error is None):
            return None
        return explicit_tolerance.by_averages(subject, tolerance)

    def _derived(self, subject: Subject, reruns: Reruns) -> Mismatch | None:
        is_declared = subject.name in self._call.written or subject.name.endswith(GRAD)
        precision = precision_of(subject.actual.dtype, self._floats, self._options.compute_dtype, is_declared)
        if not is_integral(subject.actual.dtype):
            return self._floats_mismatch(subject, reruns, precision)
        integers = IntegerComparison(subject)
        for _ in self._measurements(subject, reruns, precision):
            if (found := integers.mismatch(reruns)) is None:
                break
        return found

    def _floats_mismatch(self, subject: Subject, reruns: Reruns, precision: Precision) -> Mismatch | None:
        name, dtype, case = subject.name, subject.actual.dtype, reruns.case
        model = self._modeller.unmeasured(subject, case, precision)
        floats = FloatComparison(subject, model, case.may_overflow)
        for _ in self._measurements(subject, reruns, precision):
            own = (reruns.own or {}).get(name)
            # An answer that is coarser than the kernel's arithmetic is no yardstick for it.
            if own is not None and (own.dtype not in FLOAT_FORMATS or roundoff(own.dtype) > precision.intermediate):
                own = None
            found = floats.mismatch(self._modeller.measured(model, name, reruns), reruns, own)
            if (found is None and not (floats.spread and floats.spread.ratio > 1)) or _is_settled(found, reruns):
                break
        if not self._options.tolerance_for(name, dtype).is_explicit:
            self.blind[name] = self.blind.get(name, True) and floats.is_blind
        if found is None and floats.spread:
            found = self._too_spread(name, case, floats.spread)
        if case is self._first.case and name not in self._searched and self._options.compute_dtype is None:
            self._searched.add(name)
            if (found is None or found.is_slight) and (text := floats.shorter_format(model, reruns, bool(found))):
                text, wrong = (f"{found.text}\n{text}", found.wrong) if found else (f"In {name}: {text}", None)
                return Mismatch(name, text, Bug.LOST_PRECISION, wrong)
        if dtype == torch.float64 or case.pattern.special or floats.sampled[0].is_complex():
            return found
        if found is None:
            self._leanings.setdefault(name, Leaning(dtype)).add(case.draw, *floats.sampled)
        elif found.is_slight:
            leaning = Leaning(dtype)
            leaning.add(case.draw, *floats.sampled)
            if text := leaning.verdict(final=True):
                return dataclasses.replace(found, text=f"{found.text}\nIt {text}", bug=Bug.BIASED_ROUNDING)
        return found

    def _too_spread(self, name: str, case: Case, spread: Spread) -> Mismatch | None:
        if case.pattern is data_patterns.NORMAL and not spread.is_damning:
            spreads = self._spreads.setdefault(name, {})
            spreads[case.draw] = spread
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
        return any(each.is_doubtful for each in spreads) or any(each.is_doubtful for each in self._leanings.values())

    def _measurements(self, subject: Subject, reruns: Reruns, precision: Precision) -> Iterator[None]:
        """Yields at once, then after each further measurement, the cheapest first."""
        yield
        if self._floats and reruns.own is None:
            reruns.measure_own()
            yield
        is_float, extreme = not is_integral(subject.actual.dtype), reruns.case.pattern.extreme
        limits = {subject.name: FLOAT_FORMATS[subject.actual.dtype].highest} if is_float else {}
        while (is_float or (extreme and self._floats)) and reruns.nudges < _MOST_NUDGES:
            reruns.nudge()
            yield
            if extreme:
                reruns.shake(precision.operand, limits)
                yield
            if is_float and self._first.terms is None and reruns.nudges > 1:
                self._first.count_terms()
                yield
