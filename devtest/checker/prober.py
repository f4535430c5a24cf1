"""Runs one probe and judges it."""

from dataclasses import dataclass

import torch

from devtest.checker.call import GRAD, Call, Tensors, widened
from devtest.checker.case import Case, draw_case
from devtest.checker.data_patterns import NORMAL, Pattern
from devtest.checker.drawing import Drawer
from devtest.checker.failures import VacuousCheck
from devtest.checker.guards import same_bits
from devtest.checker.judge import Judge
from devtest.checker.mismatch import Mismatch
from devtest.checker.options import Options
from devtest.checker.poison import Fill, bits_of
from devtest.checker.specs import Output
from devtest.checker.trial import INSIDE, Bench, Outcome, Setup
from devtest.tensors import is_integral

_MISTAKES = (NameError, AttributeError, LookupError, ZeroDivisionError, MemoryError, torch.OutOfMemoryError)


@dataclass(frozen=True)
class Probe:
    """A run that has been made and judged."""

    case: Case
    setup: Setup
    outcome: Outcome
    mismatch: Mismatch | None

    @property
    def failed(self) -> bool:
        return bool(self.outcome.error or self.outcome.damage or self.mismatch)

    @property
    def is_refused(self) -> bool:
        """Whether the operator raised, and might have meant to."""
        error, harm = self.outcome.error, self.outcome.is_fault or self.outcome.damage
        return error is not None and not harm and not isinstance(error, _MISTAKES)

    def __str__(self) -> str:
        return f"{self.case.pattern.description}, {self.setup}"


class Prober:
    def __init__(self, call: Call, options: Options, seed: int) -> None:
        self.call, self.options, self._seed = call, options, seed
        self._drawer, self._draws = Drawer(seed, call.plain, options.constraint), 0
        self.first = self.draw(NORMAL)
        results = [name for name in self.first.expected if name not in call.written and not name.endswith(GRAD)]
        self.bench = Bench(call, len(results) if call.reference else None)
        self.judge = Judge(call, options, self.first, seed)
        self.baseline: Probe | None = None
        """The first run, once it has passed."""

    def draw(self, pattern: Pattern) -> Case:
        self._draws += 1
        return draw_case(self.call, self._drawer, pattern, self._draws - 1)

    def run(self, case: Case, setup: Setup) -> Outcome:
        return self.bench.run(case.inputs, setup, case.pattern.description)

    def probe(self, case: Case, setup: Setup) -> Probe:
        outcome, mismatch = self.run(case, setup), None
        if outcome.error is None and not (case is self.first and self.differing(outcome.outputs) == []):
            mismatch = self.judge.mismatch(case, outcome.outputs) or self._verified(case, setup, outcome.outputs)
        probe = Probe(case, setup, outcome, mismatch)
        if self.baseline is None and not probe.failed:
            self.baseline = probe
        return probe

    def differing(self, outputs: Tensors) -> list[str] | None:
        """The outputs whose defined elements do not have the first run's bits; None before that run has passed."""
        if self.baseline is None:
            return None
        first = self.baseline.outcome.outputs
        return [
            name for name in first if not same_bits(self.defined(name, first[name]), self.defined(name, outputs[name]))
        ]

    def defined(self, name: str, values: torch.Tensor) -> torch.Tensor:
        mask = getattr(self.call.written.get(name), "defined", None)
        return values if mask is None else values[mask]

    def holds_poison(self, name: str, setup: Setup, values: torch.Tensor) -> torch.Tensor:
        same = bits_of(values) == self.bench.poison(name, INSIDE, setup)
        return same.any(-1) if values.is_complex() else same

    def _verified(self, case: Case, setup: Setup, outputs: Tensors) -> Mismatch | None:
        if self.options.verify is None or case.pattern.only_finiteness:
            return None
        unjudged = [name for name in outputs if case.expected.get(name) is None]
        # verify may pass over an unwritten element. This poison is rare enough to convict, but in a short dtype.
        for name in unjudged if case.pattern is NORMAL and setup.fill is Fill.NAN and not setup.other_fills else ():
            values = outputs[name]
            is_long = values.itemsize > (2 if is_integral(values.dtype) else 1)
            is_output = isinstance(self.call.specs.get(name), Output)
            if is_long and is_output and self.defined(name, self.holds_poison(name, setup, values)).any():
                return Mismatch(name, f"{name} still holds the poison that it was given.")
        if objection := self._objection(case, outputs):
            return Mismatch(next(iter(unjudged or outputs), ""), objection)
        return None

    def _objection(self, case: Case, outputs: Tensors) -> str | None:
        assert self.options.verify is not None
        inputs = {name: widened(case.inputs[name]) for name in self.call.inputs} | self.call.plain
        try:
            verdict = self.options.verify(inputs, {name: widened(values) for name, values in outputs.items()})
        # A wrong index, used to look something up, raises more than AssertionError.
        except (AssertionError, IndexError, RuntimeError) as error:
            return f"verify raised {type(error).__name__}{f': {error}' if str(error) else '.'}"
        return None if verdict is None or torch.as_tensor(verdict).all() else "verify returned False."

    def ensure_all_are_judged(self, outputs: Tensors) -> None:
        """An output that the reference leaves out is judged only if `verify` objects to nonsense in it."""
        for name, values in outputs.items():
            if self.first.expected.get(name) is not None or not values.numel():
                continue
            if self.options.verify is None:
                raise VacuousCheck(f"nothing judges {name}: return its value from the reference, or pass verify=.")
            nonsense = [~values] if values.dtype == torch.bool else [widened(values) * k + 100 * k for k in (0, 3, -3)]
            if not any(self._objection(self.first, {**outputs, name: wrong}) for wrong in nonsense):
                raise VacuousCheck(
                    f"verify accepts nonsense for {name}, so this check could not fail. Make it raise or return False."
                )
