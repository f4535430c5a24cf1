"""Gives each argument each layout: gaps, swapped axes, a misaligned start."""

import dataclasses
from collections.abc import Mapping

import torch

from devtest.checker import diagnosis
from devtest.checker.call import are_small
from devtest.checker.execution.executor import Setup
from devtest.checker.execution.harness import Harness, Trial
from devtest.checker.inputs.sampling import holds_zero
from devtest.checker.memory.layouts import AS_GIVEN, CONTIGUOUS, MISALIGNED, UNUSUAL
from devtest.checker.memory.poison import Fill
from devtest.checker.results import Bug, Finding, Refusal
from devtest.checker.session import Probe, Session
from devtest.checker.specs import Input, TensorSpec
from devtest.tensors import is_integral


def _other_layouts(spec: TensorSpec) -> list[str]:
    """Without those that come to the same thing for this shape."""
    by_addresses = {spec.placement(spec.plain_layout).addresses: spec.plain_layout}
    for layout in spec.layouts or (CONTIGUOUS, *UNUSUAL):
        if layout != "channels_last" or spec.layouts or len(spec.shape) in (4, 5):
            by_addresses.setdefault(spec.placement(layout).addresses, layout)
    return list(by_addresses.values())[1:]


def _groups(specs: Mapping[str, TensorSpec]) -> list[dict[str, str]]:
    """Each gives some arguments an unusual layout for one run. Every argument meets every layout of its own."""
    others = {name: _other_layouts(spec) for name, spec in specs.items()}
    if are_small(specs):
        singles = [
            {name: layout} for layout in (CONTIGUOUS, *UNUSUAL, AS_GIVEN) for name in specs if layout in others[name]
        ]
        # Some kernels take another path when all their arguments agree.
        alike = [{name: layout for name in specs if layout in others[name]} for layout in UNUSUAL]
        return singles + [group for group in alike if len(group) > 1]
    # Neighbours get different layouts, or a kernel that ignores them all might come out right.
    strided = {name: [layout for layout in layouts if layout != MISALIGNED] for name, layouts in others.items()}
    rounds = max(map(len, strided.values()), default=0)
    groups = [
        {
            name: layouts[turn]
            for place, (name, layouts) in enumerate(strided.items())
            if (turn := (run + place) % rounds) < len(layouts)
        }
        for run in range(rounds)
    ]
    # A path that assumes alignment is often reached only by contiguous arguments, or guarded by the inputs' alone.
    misaligned = [name for name in specs if MISALIGNED in others[name]]
    for is_input in (True, False):
        groups.append({name: MISALIGNED for name in misaligned if isinstance(specs[name], Input) == is_input})
    return [group for group in groups if group]


def _run(session: Session) -> None:
    for layouts in _groups(session.call.specs):
        _try(session, layouts)


def _try(session: Session, layouts: Mapping[str, str]) -> None:
    refused = {(refusal.argument, refusal.layout) for refusal in session.refusals}
    if not (layouts := {name: layout for name, layout in layouts.items() if (name, layout) not in refused}):
        return
    trial = session.harness.trial(session.first, Setup(layouts=layouts))
    error = trial.outcome.error
    if trial.failed and len(layouts) > 1 and not trial.outcome.is_fault:
        # Alone, each either shows whose bug it is, or cannot hide behind another's refusal.
        for name, layout in layouts.items():
            _try(session, {name: layout})
    must_work = all(session.call.specs[name].layouts for name in layouts)
    if not trial.is_refused or must_work or _objects_to_values(session.harness, trial):
        session.accept(trial, diagnose)
    elif len(layouts) == 1:
        ((name, layout),) = layouts.items()
        session.refusals.append(Refusal(name, layout, f"{type(error).__name__}: {error}".splitlines()[0]))


def _objects_to_values(harness: Harness, trial: Trial) -> bool:
    """A refusal depends on the layout alone. A check of the operator's own result passes once all memory is zero."""
    inputs = trial.draw.inputs
    # Integers that are all zero may be a mask or a count that skips the work, and the refusal with it.
    cleared = [name for name, x in inputs.items() if not is_integral(x.dtype)] or [
        name for name, spec in harness.call.inputs.items() if spec.is_free and holds_zero(spec)
    ]
    zeros = {name: torch.zeros_like(x) if name in cleared else x for name, x in inputs.items()}
    return harness.executor.run(zeros, dataclasses.replace(trial.setup, fill=Fill.ZERO), "all zeros").error is None


def diagnose(harness: Harness, trial: Trial) -> Finding:
    """For a run that has failed in unusual layouts."""
    if trial.outcome.error is None:
        if not trial.outcome.overwrite and (found := diagnosis.evident(trial)):
            return found
        fails_anyway = harness.trial(trial.draw, Setup(trial.setup.fill)).failed
        return diagnosis.diagnose(harness, trial) if fails_anyway else _wrong_in_layout(harness, trial)
    found = diagnosis.diagnose(harness, trial)
    if found.bug is Bug.DEVICE_FAULT and MISALIGNED in trial.setup.layouts.values() and "misaligned" in found.text:
        return Finding(Bug.ASSUMED_ALIGNMENT, found.text)
    if found.bug is Bug.EXCEPTION:
        if trial.outcome.in_backward:
            note = "No caller can choose the layouts that a backward pass gets, so it must take them all."
        elif all(harness.call.specs[name].layouts for name in trial.setup.layouts):
            note = "A layout that layouts= names must work."
        else:
            note = "This is no refusal of the layout: it is a mistake, or a failed check of values."
        return Finding(found.bug, f"{found.text}\n{note}")
    return found


def _wrong_in_layout(harness: Harness, trial: Trial) -> Finding:
    layouts = trial.setup.layouts
    symptom = trial.mismatch.text if trial.mismatch else trial.outcome.overwrite.text if trial.outcome.overwrite else ""
    if trial.outcome.overwrite and trial.mismatch:
        symptom += f"\n{trial.outcome.overwrite.text}"
    advice = 'Handle that, or refuse it by raising, or leave it out with layouts=["contiguous"].'
    if layouts.keys() <= harness.call.upstream.keys():
        advice = "autograd passes any layout, so handle it, or call .contiguous() on the gradient."
    if set(layouts.values()) == {MISALIGNED}:
        where = f"It is wrong when {' and '.join(layouts)} starts one element past an aligned address."
        return Finding(Bug.ASSUMED_ALIGNMENT, f"{symptom}\n{where} {advice}")
    strides = (
        f"{name} is {layout}, with strides {harness.executor.placement(name, layout).strides}"
        for name, layout in layouts.items()
    )
    where = f"It is wrong when {' and '.join(strides)}."
    if not trial.mismatch and trial.outcome.overwrite:
        return Finding(trial.outcome.overwrite.bug, f"{symptom}\n{where}")
    if not harness.trial(trial.draw, dataclasses.replace(trial.setup, fill=Fill.ZERO)).failed:
        return Finding(Bug.OUT_OF_BOUNDS_READ, f"{symptom}\n{where} What lies between the elements reaches the result.")
    return Finding(Bug.IGNORED_STRIDES, f"{symptom}\n{where} {advice}")


PROBE = Probe("layouts", _run)
