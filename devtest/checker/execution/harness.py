"""Draws inputs, runs the operator on them, and judges the run."""

from dataclasses import dataclass

import torch

from devtest.checker.call import GRAD, Call, Tensors
from devtest.checker.elements import bits_of, same_bits
from devtest.checker.execution.executor import INSIDE, Executor, Outcome, Setup
from devtest.checker.inputs.draw import Draw, make_draw
from devtest.checker.inputs.patterns import ORDINARY, Pattern
from devtest.checker.inputs.sampling import Sampler
from devtest.checker.memory.poison import Fill
from devtest.checker.options import Options
from devtest.checker.specs import Output
from devtest.checker.tolerance.judge import Judge
from devtest.checker.tolerance.judged_output import Mismatch
from devtest.checker.tolerance.verify import objection
from devtest.tensors import is_integral

_MISTAKES = (NameError, AttributeError, LookupError, ZeroDivisionError, MemoryError, torch.OutOfMemoryError)


@dataclass(frozen=True)
class Trial:
    """A run that has been made and judged."""

    draw: Draw
    setup: Setup
    outcome: Outcome
    mismatch: Mismatch | None

    @property
    def failed(self) -> bool:
        return bool(self.outcome.error or self.outcome.overwrite or self.mismatch)

    @property
    def is_refused(self) -> bool:
        """Whether the operator raised, and might have meant to."""
        error, harm = self.outcome.error, self.outcome.is_fault or self.outcome.overwrite
        return error is not None and not harm and not isinstance(error, _MISTAKES)

    def __str__(self) -> str:
        return f"{self.draw.pattern.description}, {self.setup}"


class Harness:
    def __init__(self, call: Call, options: Options, seed: int) -> None:
        self.call, self.options, self._seed = call, options, seed
        self._sampler, self._draw_count = Sampler(call, seed, options.constraint), 0
        self.first = self.draw(ORDINARY)
        results = [name for name in self.first.expected if name not in call.written and not name.endswith(GRAD)]
        self.executor = Executor(call, len(results) if call.reference else None)
        self.judge = Judge(call, options, self.first, seed)
        self.baseline: Trial | None = None
        """The first run, once it has passed."""

    def draw(self, pattern: Pattern) -> Draw:
        self._draw_count += 1
        return make_draw(self.call, self._sampler, pattern, self._draw_count - 1)

    def run(self, draw: Draw, setup: Setup) -> Outcome:
        return self.executor.run(draw.inputs, setup, draw.pattern.description)

    def trial(self, draw: Draw, setup: Setup) -> Trial:
        outcome, mismatch = self.run(draw, setup), None
        if outcome.error is None and not (draw is self.first and self.differing(outcome.outputs) == []):
            mismatch = self.judge.mismatch(draw, outcome.outputs) or self._verified(draw, setup, outcome.outputs)
        trial = Trial(draw, setup, outcome, mismatch)
        if self.baseline is None and not trial.failed:
            self.baseline = trial
        return trial

    def differing(self, outputs: Tensors) -> list[str] | None:
        """The outputs whose defined elements do not have the first run's bits; None before that run has passed."""
        if self.baseline is None:
            return None
        first = self.baseline.outcome.outputs
        return [
            name
            for name in first
            if not same_bits(self.call.defined(name, first[name]), self.call.defined(name, outputs[name]))
        ]

    def holds_poison(self, name: str, setup: Setup, values: torch.Tensor) -> torch.Tensor:
        same = bits_of(values) == self.executor.poison(name, INSIDE, setup)
        return same.any(-1) if values.is_complex() else same

    def _verified(self, draw: Draw, setup: Setup, outputs: Tensors) -> Mismatch | None:
        if self.options.verify is None or draw.pattern.only_finiteness:
            return None
        unjudged = [name for name in outputs if draw.expected.get(name) is None]
        # verify may pass over an unwritten element. This poison is rare enough to convict, but in a short dtype.
        for name in unjudged if draw.pattern.is_ordinary and setup.fill is Fill.NAN and not setup.other_fills else ():
            values = outputs[name]
            is_long = values.itemsize > (2 if is_integral(values.dtype) else 1)
            is_output = isinstance(self.call.specs.get(name), Output)
            if is_long and is_output and self.call.defined(name, self.holds_poison(name, setup, values)).any():
                return Mismatch(name, f"{name} still holds the poison that it was given.")
        if text := objection(self.options.verify, self.call, draw, outputs):
            return Mismatch(next(iter(unjudged or outputs), ""), text)
        return None
