"""Draws inputs, runs the operator on them, and judges the run."""

import traceback
from dataclasses import dataclass

import torch

from devtest.checker.call import Call, Tensors
from devtest.checker.elements import bits_of, same_bits
from devtest.checker.execution.executor import Executor, Outcome, Setup
from devtest.checker.execution.returned import ResultRules
from devtest.checker.inputs.draw import Draw, draw_from, make_draw, with_updates
from devtest.checker.inputs.patterns import ORDINARY, Pattern
from devtest.checker.inputs.sampling import Sampler
from devtest.checker.memory.poison import Fill
from devtest.checker.options import Options
from devtest.checker.tolerance.judge import Judge
from devtest.checker.tolerance.judged_output import Mismatch, with_places
from devtest.checker.tolerance.verify import objection
from devtest.tensors import is_integral

_MISTAKES = (NameError, AttributeError, LookupError, ZeroDivisionError, MemoryError, torch.OutOfMemoryError)
_COMPARERS = ("torch.testing", "numpy.testing", "devtest.compare")


def _is_mistake(error: BaseException) -> bool:
    """Whether nobody raises it to decline an argument. A failed comparison of values says that they are wrong."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    is_comparison = isinstance(error, AssertionError) and any(name.startswith(_COMPARERS) for name in modules)
    # Triton wraps whatever a kernel raises.
    if type(error).__module__.startswith("triton.") and error.__cause__ and _is_mistake(error.__cause__):
        return True
    return isinstance(error, _MISTAKES) or is_comparison or "INTERNAL ASSERT FAILED" in str(error)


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
        """Whether the operator raised, and might have meant to. No caller can avoid what a backward pass refuses."""
        error, harm = self.outcome.error, self.outcome.is_fault or self.outcome.overwrite
        return error is not None and not harm and not self.outcome.in_backward and not _is_mistake(error)

    def __str__(self) -> str:
        return f"{self.draw.pattern.description}, {self.setup}"


class Harness:
    def __init__(self, call: Call, options: Options, seed: int) -> None:
        self.call, self.options, self.seed = call, options, seed
        self._sampler, self._draw_count = Sampler(call, seed, options.constraint), 0
        if call.given and call.reference and not call.upstream:
            self.call = call = with_updates(call, self._sampler.inputs(ORDINARY, 0))
        self.first = self.draw(ORDINARY)
        self.executor = Executor(call, self.first.outline)
        self.judge = Judge(call, options, self.first, seed)
        self._rules = ResultRules(call, options, self.first)
        self.baseline: Trial | None = None
        """The first run, once it has passed."""

    def draw(self, pattern: Pattern) -> Draw:
        self._draw_count += 1
        return make_draw(self.call, self._sampler, pattern, self._draw_count - 1)

    def draw_from(self, inputs: Tensors, pattern: Pattern) -> Draw:
        """For values that a probe makes itself."""
        self._draw_count += 1
        return draw_from(self.call, inputs, pattern, self._draw_count - 1)

    def run(self, draw: Draw, setup: Setup) -> Outcome:
        return self.executor.run(draw.inputs, setup, draw.pattern.description)

    def trial(self, draw: Draw, setup: Setup) -> Trial:
        outcome = self.run(draw, setup)
        trial = Trial(draw, setup, outcome, None if outcome.error else self._mismatch(draw, setup, outcome))
        if self.baseline is None and not trial.failed:
            self.baseline = trial
        return trial

    def _mismatch(self, draw: Draw, setup: Setup, outcome: Outcome) -> Mismatch | None:
        outputs = outcome.outputs
        if not (draw is self.first and self.differing(outputs) == []):
            results = {name: outputs[name] for name in outcome.results}
            if found := self._rules.wrong_dtype(draw, results, outcome.numbers):
                return found
            if found := self.judge.mismatch(draw, outputs) or self._verified(draw, setup, outcome):
                return with_places(found, outputs)
        if not outcome.aliases:
            return None
        layouts = {name: setup.layouts.get(name, spec.plain_layout) for name, spec in self.call.inputs.items()}
        placements = {name: self.executor.placement(name, layout) for name, layout in layouts.items()}
        return self._rules.wrong_alias(draw, outcome.aliases, placements)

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

    def holds_poison(self, name: str, outcome: Outcome) -> torch.Tensor:
        """For each defined element of an output, whether it is still the poison that it started as."""
        values = self.call.defined(name, outcome.outputs[name])
        if name not in outcome.poisons:
            return torch.zeros_like(values, dtype=torch.bool)
        same = bits_of(values) == outcome.poisons[name]
        return same.any(-1) if values.is_complex() else same

    def _verified(self, draw: Draw, setup: Setup, outcome: Outcome) -> Mismatch | None:
        outputs = outcome.outputs
        if self.options.verify is None or draw.pattern.only_finiteness:
            return None
        unjudged = [name for name in outputs if draw.expected.get(name) is None]
        # verify may pass over an unwritten element. This poison is rare enough to convict, but in a short dtype.
        for name in unjudged if draw.pattern.is_ordinary and setup.fill is Fill.NAN and not setup.other_fills else ():
            values = outputs[name]
            is_long = values.itemsize > (2 if is_integral(values.dtype) else 1)
            if is_long and self.holds_poison(name, outcome).any():
                return Mismatch(name, f"{name} still holds the poison that it was given.")
        if text := objection(self.options.verify, self.call, draw, outputs):
            return Mismatch(next(iter(unjudged or outputs), ""), text)
        return None
