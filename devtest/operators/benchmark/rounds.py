"""Calls an operator and its baseline in turn on fresh data, and judges the very calls that were timed."""

import contextlib
import dataclasses
import functools
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from devtest import this_process
from devtest.checker import diagnosis
from devtest.checker.call import Call, Tensors, as_tensor
from devtest.checker.check import Check
from devtest.checker.execution.executor import Invoke, Setup
from devtest.checker.execution.harness import Harness, Trial
from devtest.checker.execution.returned import results_to_judge
from devtest.checker.inputs.patterns import ORDINARY
from devtest.checker.memory.guarded import Guarded
from devtest.checker.reference import gradients_of, named_answers
from devtest.checker.results import Bug, Finding
from devtest.checker.session import Probe, Session
from devtest.checker.signature.pairing import Outline
from devtest.hardware import registry
from devtest.operators.benchmark.timing import BLOCKS, Benchmark, Stopwatch, Timing, stopwatch_for
from devtest.settings import UsageError

_WARM_UP_ROUNDS, _JUDGED_ROUNDS, _MOST_ROUNDS = 3, 5, 100 * BLOCKS


@dataclass
class _Side:
    """The operator or the baseline, with the seconds of each of its calls."""

    harness: Harness
    is_baseline: bool
    outline: Outline | None = None
    forward: list[float] = field(default_factory=list)
    backward: list[float] = field(default_factory=list)

    def time(self, call: Call, inputs: Tensors, stopwatch: Stopwatch) -> dict[str, torch.Tensor]:
        tensors = self.harness.executor.tensors({**self.harness.first.inputs, **inputs})
        function, made = call.reference if self.is_baseline else call.op, []
        assert function is not None
        given = {name: tensors[name] for name in call.inputs} if self.is_baseline else dict(tensors)
        with torch.set_grad_enabled(bool(call.upstream)):
            sources = {name: tensors[name].requires_grad_() for name in call.differentiated if call.upstream}
            given |= {name: source.clone() for name, source in sources.items() if name in call.written}
            with call.bound(given, for_reference=self.is_baseline) as (args, kwargs):
                self.forward.append(stopwatch.time(lambda: made.append(function(*args, **kwargs))))
                outputs = self._named(call, made[0], given)
                if call.upstream:
                    self.backward.append(
                        stopwatch.time(lambda: outputs.update(gradients_of(call, outputs, tensors, sources)))
                    )
        return outputs

    def _named(self, call: Call, returned: Any, given: Tensors) -> dict[str, torch.Tensor]:
        if self.is_baseline:
            return {name: tensor for name, tensor in named_answers(call, returned, given).items() if tensor is not None}
        results = results_to_judge(returned, given, call, self.outline)
        named = {name: given[name] for name in call.written} | {name: as_tensor(x) for name, x in results.items()}
        return {name: tensor for name, tensor in named.items() if tensor is not None}


def benchmark(check: Check, baseline: Call, baseline_name: str, title: str, seconds: float) -> Benchmark:
    """`baseline` is the same call, with the function to beat as its reference."""
    __tracebackhide__ = True
    measured: list[Benchmark] = []

    def measure(session: Session) -> None:
        backend = registry.backends().get(check.call.device.type)
        with backend.alone(str(check.call.device)) if backend else contextlib.nullcontext(False) as is_alone:
            measured.append(_measure(session, baseline, baseline_name, title, seconds, is_alone))

    dataclasses.replace(check, probes=[*check.probes, Probe("benchmark", measure)]).run()
    for timing in filter(None, (measured[0].forward, measured[0].backward)):
        for figure, text in {**timing.figures, "method": measured[0].method}.items():
            this_process.record_property(f"benchmark/{timing.title}/{figure}", text)
    return measured[0]


def _measure(session: Session, baseline: Call, name: str, title: str, seconds: float, is_alone: bool) -> Benchmark:
    call, stopwatch = session.call, stopwatch_for(session.call.device)
    assert session.harness.baseline is not None
    baseline = dataclasses.replace(baseline, upstream=call.upstream)
    # With no reference, a draw is only the inputs. Another seed makes them new to the operator.
    fresh = Harness(dataclasses.replace(call, reference=None), session.options, session.seed + 1)
    ours = _Side(fresh, False, session.first.outline)
    theirs = _Side(Harness(dataclasses.replace(baseline, reference=None), session.options, session.seed), True)

    def play_round(number: int, is_judged: bool) -> None:
        inputs = fresh.draw(ORDINARY).inputs
        for side in (ours, theirs) if number % 2 else (theirs, ours):
            if side is ours:
                outputs = ours.time(call, inputs, stopwatch)
            else:
                _time_baseline(theirs, baseline, name, inputs, stopwatch)
        if is_judged:
            setup = Setup(wrapper=functools.partial(_as_timed, outputs), note="a call that was timed")
            session.require(session.harness.draw_from(inputs, ORDINARY), setup, _diagnose)

    for number in range(_WARM_UP_ROUNDS):
        start = time.perf_counter()
        play_round(number, is_judged=False)
    # Each block has both orders equally often.
    pairs = int(min(seconds / (time.perf_counter() - start), _MOST_ROUNDS)) // (2 * BLOCKS)
    rounds = 2 * BLOCKS * max(pairs, 1)
    judged = random.Random(session.seed).sample(range(rounds), _JUDGED_ROUNDS)
    for number in range(rounds):
        play_round(number, number in judged)

    forward_bytes, backward_bytes = _bytes_moved(call, session.harness.baseline.outcome.outputs)
    forward = Timing.of(f"{title}, forward", ours.forward[-rounds:], theirs.forward[-rounds:], forward_bytes)
    backward = None
    if call.upstream:
        backward = Timing.of(f"{title}, backward", ours.backward[-rounds:], theirs.backward[-rounds:], backward_bytes)
    where = f"{torch.get_num_threads()} thread(s)" if call.device.type == "cpu" else str(call.device)
    if call.device.type != "cpu":
        where += ", which no other test used" if is_alone else ", which other tests may have shared"
    method = (
        f"Medians of {rounds} calls each, in alternation with {name}, on {where}. Timed by {stopwatch.method}. "
        f"Every call had new data, and {_JUDGED_ROUNDS} of them were judged. The range is a 99% interval."
    )
    return Benchmark(forward, backward, method)


def _time_baseline(side: _Side, call: Call, name: str, inputs: Tensors, stopwatch: Stopwatch) -> None:
    try:
        side.time(call, inputs, stopwatch)
    except (RuntimeError, TypeError) as error:
        raise UsageError(
            f"{name} raised {type(error).__name__} on the operator's device and dtype: {error}\n"
            "Pass baseline=, a function of the reference's arguments that runs there."
        ) from error


def _as_timed(outputs: Tensors, invoke: Invoke, buffers: Mapping[str, Guarded]) -> dict[str, torch.Tensor]:
    """Stands in for a run of the operator, with what it gave while it was timed."""
    for name in outputs.keys() & buffers.keys():
        buffers[name].tensor().copy_(outputs[name].detach())
    return dict(outputs)


def _diagnose(harness: Harness, trial: Trial) -> Finding:
    if found := diagnosis.evident(trial):
        return found
    assert trial.mismatch is not None
    cause = (
        "It passed the check, and was wrong while it was timed. Look for an answer that is kept from an earlier call."
    )
    return Finding(Bug.STALE_STATE, f"{trial.mismatch.text}\n{cause}")


def _bytes_moved(call: Call, outputs: Tensors) -> tuple[int, int]:
    """The least that each pass must read and write. The backward reads the inputs again."""
    sizes = {name: torch.Size(spec.shape).numel() * spec.dtype.itemsize for name, spec in call.specs.items()}
    inputs = sum(sizes[name] for name, spec in call.inputs.items() if not getattr(spec, "is_reference_only", False))
    gradients = sum(sizes[name] for name in call.differentiated if call.upstream)
    results = sum(tensor.nbytes for tensor in outputs.values()) - gradients
    return inputs + results, inputs + sum(sizes[name] for name in call.upstream) + gradients
