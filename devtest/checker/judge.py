"""Decides whether a run's outputs are right. It reruns the reference only as far as it needs to."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping

import torch

from devtest.checker import explicit, patterns
from devtest.checker.allowance import Model
from devtest.checker.call import GRAD, Call, Tensors
from devtest.checker.case import Case
from devtest.checker.derived import FloatComparison, IntegerComparison, Subject
from devtest.checker.errors import sample_of, sizes_of, typical, wide
from devtest.checker.failures import Bug
from devtest.checker.mismatch import Mismatch
from devtest.checker.options import Options
from devtest.checker.precision import Precision, precision_of, roundoff
from devtest.checker.reruns import Reruns
from devtest.checker.signatures import Leaning
from devtest.tensors import is_integral
from devtest.tensors.formats import FLOAT_FORMATS

_MOST_NUDGES = 10
# Random data dithers a shorter sum of nearly equal terms, so that its errors cancel in any order.
_LONGEST_DITHERED_RUN = 2**13


class Judge:
    def __init__(self, call: Call, options: Options, first: Case, seed: int) -> None:
        self._call, self._options, self._seed = call, options, seed
        self._first = self._latest = Reruns(call, first, seed)
        self._floats = [x.dtype for x in first.inputs.values() if not is_integral(x.dtype)]
        self._terms: dict[str, int] | None = None
        self._first_scales: dict[str, float] = {}
        self._leanings: dict[str, Leaning] = {}
        self._searched: set[str] = set()
        self.blind: dict[str, bool] = {}
        """For each output with an explicit tolerance: whether zeros would have passed for it in every run."""

    def mismatch(self, case: Case, outputs: Tensors) -> Mismatch | None:
        if case not in (self._first.case, self._latest.case):
            self._latest = Reruns(self._call, case, self._seed)
        reruns = self._first if case is self._first.case else self._latest
        for name, actual in outputs.items():
            if (expected := case.expected.get(name)) is None:
                continue
            if actual.shape != expected.shape:
                text = f"{name} has shape {tuple(actual.shape)}, but should have {tuple(expected.shape)}."
                return Mismatch(name, text, Bug.WRONG_SHAPE)
            subject = self._subject(name, actual, expected)
            if len(subject.sample) and (found := self._judge(subject, reruns)):
                return found
        return None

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

    def _judge(self, subject: Subject, reruns: Reruns) -> Mismatch | None:
        name, actual, expected, case = subject.name, subject.actual, subject.expected, reruns.case
        tolerance = self._options.tolerance_for(name, actual.dtype)
        if not tolerance.is_explicit:
            found = self._derived(subject, reruns)
            if found or (tolerance.bias is None and tolerance.mean_error is None):
                return found
        index = subject.with_suspects(torch.arange(actual.numel(), device="cpu"))[len(subject.sample) :]
        if tolerance.is_explicit:
            atol, rtol = tolerance.atol or 0, tolerance.rtol or 0
            if not is_integral(actual.dtype):
                # The user chose atol for results of the ordinary size.
                scale, ordinary = self._scales(subject, case)
                atol *= max(1, scale / ordinary) if ordinary else 1
            found, blind = explicit.by_elements(name, actual, expected, index, atol, rtol, case.may_leave_domain)
            self.blind[name] = self.blind.get(name, True) and blind
            # No fixed tolerance suits inputs that were made to be ill conditioned.
            if found and not (case.pattern.extreme and (atol or rtol) and not self._derived(subject, reruns)):
                return found
        if case.pattern is not patterns.NORMAL or (tolerance.bias is None and tolerance.mean_error is None):
            return None
        return explicit.by_averages(name, actual.view(-1)[index], expected.view(-1)[index], tolerance)

    def _derived(self, subject: Subject, reruns: Reruns) -> Mismatch | None:
        name, dtype, case = subject.name, subject.actual.dtype, reruns.case
        precision = precision_of(dtype, self._floats, self._options.compute_dtype)
        if is_integral(dtype):
            integers = IntegerComparison(subject)
            return self._until_explained(lambda: integers.mismatch(reruns), subject, reruns, precision)
        model = self._model(subject, case, precision)
        floats = FloatComparison(subject, model, case.may_leave_domain)

        def judge() -> Mismatch | None:
            own = (reruns.own or {}).get(name)
            # An answer that is coarser than the kernel's arithmetic is no yardstick for it.
            if own is not None and (own.dtype not in FLOAT_FORMATS or roundoff(own.dtype) > precision.intermediate):
                own = None
            cancels = own is not None and self._cancels(subject)
            return floats.mismatch(self._measured(model, name, reruns), reruns, own, cancels)

        found = self._until_explained(judge, subject, reruns, precision)
        if case is self._first.case and name not in self._searched and self._options.compute_dtype is None:
            self._searched.add(name)
            if (found is None or found.is_slight) and (text := floats.shorter_format(model, reruns)):
                return Mismatch(
                    name, f"{found.text}\n{text}" if found else text, Bug.LOST_PRECISION, found and found.wrong
                )
        if found is None and dtype != torch.float64 and not subject.actual.is_complex() and not case.pattern.special:
            self._leanings.setdefault(name, Leaning(dtype)).add(*floats.sampled)
        return found

    def _until_explained(
        self, judge: Callable[[], Mismatch | None], subject: Subject, reruns: Reruns, precision: Precision
    ) -> Mismatch | None:
        for _ in self._measurements(subject, reruns, precision):
            if (found := judge()) is None:
                break
        return found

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
            if is_float and self._terms is None and reruns.nudges > 1:
                self._terms = self._first.count_terms()
                yield

    def _scales(self, subject: Subject, case: Case) -> tuple[float, float]:
        """The size of a typical element in this case, and in the first."""

        def of(expected: torch.Tensor) -> float:
            return typical(sizes_of(wide(expected.view(-1)[subject.sample]), subject.actual.dtype))

        scale = of(subject.expected)
        return scale, self._first_scales.setdefault(subject.name, scale)

    def _model(self, subject: Subject, case: Case, precision: Precision) -> Model:
        form, is_gradient = FLOAT_FORMATS[subject.actual.dtype], subject.name.endswith(GRAD)
        scale, ordinary = self._scales(subject, case)
        if case.pattern.special and case.pattern.special[1] == patterns.DENORMALS:
            return Model(precision, scale, form.smallest_normal, underflow=0)
        # Where the result is small only because of the data, the values on the way to it are not.
        scale = max(scale, ordinary)
        if not ordinary or (is_gradient and case.pattern is not patterns.NORMAL):
            scale = max(scale, math.prod(max(1, size) for size in _typical_inputs(case.inputs)))
        # GPUs flush float32's denormals.
        underflow = 2 * min(form.smallest_normal, FLOAT_FORMATS[torch.float32].smallest_normal)
        # A backward pass starts from saved results that are already rounded.
        return Model(precision, scale, form.smallest_normal, underflow, cancellations=4 if is_gradient else 2)

    def _measured(self, model: Model, name: str, reruns: Reruns) -> Model:
        if self._terms is None and not reruns.swings:
            return model
        terms = (self._terms or {}).get(name, 1)
        run = min(terms, _longest_run(self._first.case, name))
        if reruns.case.pattern is patterns.OFFSET and run <= _LONGEST_DITHERED_RUN:
            run = 1
        return dataclasses.replace(model, terms=terms, run=run, swing=reruns.swings.get(name, 0))

    def _cancels(self, subject: Subject) -> bool:
        """Whether even in float32, on ordinary values, the reference's error is mostly far beyond its last digit."""
        single, expected = self._first.in_float32.get(subject.name), self._first.case.expected[subject.name]
        if single is None or expected is None:
            return False
        sample = sample_of(expected.numel())
        errors = (wide(single.view(-1)[sample]) - wide(expected.view(-1)[sample])).abs().nan_to_num_(0, 0, 0)
        return float(errors.quantile(0.8)) > 64 * roundoff(torch.float32) * self._first_scales[subject.name]


def _typical_inputs(inputs: Mapping[str, torch.Tensor]) -> Iterator[float]:
    for x in inputs.values():
        if not is_integral(x.dtype):
            yield typical(sizes_of(wide(x.reshape(-1)[sample_of(x.numel())]), x.dtype))


def _longest_run(case: Case, output: str) -> int:
    """Chained reductions depend on more elements than any one of them sums. Equal terms drift in every order."""
    count = max(1, 0 if (expected := case.expected[output]) is None else expected.numel())
    longest = 1
    for x in case.inputs.values():
        some = wide(x.reshape(-1)[:256])
        longest = max(longest, x.numel() // (1 if (some == some[:1]).all() else count), *x.shape)
    return longest
