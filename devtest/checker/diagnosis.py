"""Names the bug behind a failed run, by running it again with one thing changed at a time."""

import dataclasses

import torch

from devtest.checker.call import GRAD
from devtest.checker.elements import wide
from devtest.checker.execution.executor import (
    AROUND,
    INSIDE,
    Outcome,
    Setup,
    Wrapper,
    plainly,
    with_poisoned_allocations,
)
from devtest.checker.execution.harness import Harness, Trial
from devtest.checker.inputs import patterns
from devtest.checker.inputs.draw import ReferenceFailed
from devtest.checker.memory.poison import Fill
from devtest.checker.results import Bug, Finding
from devtest.checker.specs import Input, Workspace
from devtest.checker.tolerance.distances import typical
from devtest.tensors import is_integral

_PRECISION_HINT = (
    "Look for a lower-precision path or accumulator, or a dropped term.\n"
    "If the kernel is meant to round inside, pass compute_dtype=."
)


def diagnose(harness: Harness, trial: Trial) -> Finding:
    # An unwritten result changes from run to run, which would mislead every other test.
    if found := unwritten_result(harness, trial) or evident(trial):
        return found
    assert trial.mismatch is not None
    found = _unsteady(harness, trial) or _poison(harness, trial) or _values(harness, trial)
    return Finding(found.bug, f"{trial.mismatch.text}\n{found.text}".strip())


def evident(trial: Trial) -> Finding | None:
    """The bug, if the run alone shows it. Otherwise the run has a mismatch, whose cause is still to be found."""
    outcome, mismatch = trial.outcome, trial.mismatch
    if outcome.error is None:
        if not outcome.overwrite and mismatch and mismatch.bug in (Bug.WRONG_SHAPE, Bug.BIASED_ROUNDING):
            return Finding(mismatch.bug, mismatch.text)
        return outcome.overwrite
    text = f"{type(outcome.error).__name__}: {outcome.error}"
    if outcome.is_fault:
        return Finding(Bug.DEVICE_FAULT, text)
    if outcome.overwrite:
        return Finding(outcome.overwrite.bug, f"{outcome.overwrite.text}\nThen it raised {text}")
    if not trial.draw.pattern.is_ordinary:
        text += "\nIf such inputs are not valid, say so with low=, high=, dist= or constraint=."
    return Finding(Bug.EXCEPTION, text)


def _changed(one: Outcome, other: Outcome, harness: Harness) -> bool:
    """Whether two runs differ by more than a different order of additions could make them."""
    if one.outputs.keys() != other.outputs.keys():
        return True
    for name, values in one.outputs.items():
        first, second = (wide(harness.call.defined(name, x)) for x in (values, other.outputs[name]))
        if first.shape != second.shape:
            return True
        slack = 0 if is_integral(values.dtype) else 0.02
        scale = min(typical(x.abs().nan_to_num(0, 0).view(-1)) for x in (first, second))
        if not torch.allclose(first, second, rtol=slack, atol=slack * scale, equal_nan=True):
            return True
    return False


def unwritten_result(harness: Harness, trial: Trial) -> Finding | None:
    """For a result that the operator allocates itself, which has no poison of ours."""
    if trial.mismatch is None or trial.outcome.overwrite:
        return None
    name, wrong = trial.mismatch.output, trial.mismatch.wrong
    if name in harness.call.specs or wrong is None:
        return None
    like = trial.outcome.outputs[name]

    def holds_torchs_poison(wrapper: Wrapper) -> torch.Tensor:
        # Freed memory is soon handed out again, and may still hold the NaN of an earlier run.
        spares = [torch.zeros_like(like, device=harness.call.device) for _ in range(min(64, 2 + 2**20 // like.numel()))]
        spares.clear()
        setup = dataclasses.replace(trial.setup, wrapper=wrapper, fill=Fill.MODEST)
        values = harness.run(trial.draw, setup).outputs.get(name, like).view(-1)[wrong]
        if values.dtype == torch.bool:
            return values
        return values == torch.iinfo(values.dtype).max if is_integral(values.dtype) else wide(values).isnan()

    poisoned = holds_torchs_poison(with_poisoned_allocations)
    if poisoned.any() and any((poisoned & ~holds_torchs_poison(plainly)).any() for _ in range(4)):
        text = f"{trial.mismatch.text}\nThe result depends on memory from torch.empty that was never written."
        return Finding(Bug.UNWRITTEN_OUTPUT, text)
    return None


def _unsteady(harness: Harness, trial: Trial) -> Finding | None:
    if _changed(trial.outcome, harness.run(trial.draw, trial.setup), harness):
        return Finding(
            Bug.STALE_STATE,
            "The same call gives another result each time: look for state that outlives a call, or a race.",
        )
    return None


def _poison(harness: Harness, trial: Trial) -> Finding | None:
    """Changes the poison of one region after another, until the result changes too."""
    assert trial.mismatch is not None
    specs, other = harness.call.specs, Fill.HIGH if trial.setup.fill is Fill.MODEST else Fill.MODEST
    regions = [(name, INSIDE) for name, spec in specs.items() if not isinstance(spec, Input)]
    regions += [(name, AROUND) for name in specs]
    for count, (name, region) in enumerate(regions, 1):
        setup = dataclasses.replace(trial.setup, other_fills=dict.fromkeys(regions[:count], other))
        outcome = harness.run(trial.draw, setup)
        if outcome.error or not _changed(trial.outcome, outcome, harness):
            continue
        if region == AROUND:
            return Finding(Bug.OUT_OF_BOUNDS_READ, f"The result depends on the memory just outside {name}.")
        if isinstance(specs[name], Workspace):
            return Finding(Bug.DIRTY_WORKSPACE, f"The result depends on what {name} held before the call.")
        left = harness.holds_poison(name, setup, outcome.outputs[name])
        left &= harness.holds_poison(name, trial.setup, trial.outcome.outputs[name])
        if count := int(harness.call.defined(name, left).sum()):
            return Finding(Bug.UNWRITTEN_OUTPUT, f"The operator never writes {count} element(s) of {name}.")
        return Finding(
            Bug.READ_BEFORE_WRITE,
            f"The result depends on what {name} held before the call. If it should, declare that with InOut.",
        )
    return None


def _values(harness: Harness, trial: Trial) -> Finding:
    mismatch, pattern = trial.mismatch, trial.draw.pattern
    assert mismatch is not None
    is_about_an_average = mismatch.is_slight and mismatch.wrong is None
    if harness.baseline is not None and not is_about_an_average and _is_stale(harness, trial):
        return Finding(
            Bug.STALE_STATE,
            "The first call was right. Look for a cached result or pointer, or scratch memory that is never reset.",
        )
    if pattern.special:
        return Finding(Bug.SPECIAL_VALUES, "")
    if mismatch.bug or (mismatch.is_slight and (pattern.measures_precision or pattern.ends)):
        return Finding(mismatch.bug or Bug.LOST_PRECISION, _PRECISION_HINT)
    if pattern.ends:
        return Finding(Bug.LOST_PRECISION, pattern.hint)
    if not pattern.is_ordinary:
        inputs = [name for name, spec in harness.call.inputs.items() if spec.is_free]
        ranges = " and ".join(_range_of(name, trial.draw.inputs[name]) for name in inputs)
        advice = "If such inputs are not valid, say so with low= and high=."
        return Finding(
            Bug.VALUE_RANGE, f"It is right on ordinary values, but wrong with {ranges}.\n{pattern.hint}\n{advice}"
        )
    return Finding(Bug.WRONG_GRADIENT if mismatch.output.endswith(GRAD) else Bug.WRONG_RESULT, "")


def _range_of(name: str, values: torch.Tensor) -> str:
    if not values.numel():
        return f"{name} empty"
    parts = torch.view_as_real(values) if values.is_complex() else values
    low, high = parts.double().aminmax()
    return f"{name} from {low:.4g} to {high:.4g}"


def _is_stale(harness: Harness, trial: Trial) -> bool:
    """Whether data like that of the first call, which was right, now comes out plainly wrong."""
    if trial.draw is harness.first or harness.trial(harness.first, Setup()).failed:
        return True
    try:
        fresh = [harness.trial(harness.draw(patterns.ORDINARY), Setup()) for _ in range(2)]
    except ReferenceFailed:
        return False
    return all(map(_is_plainly_wrong, fresh))


def _is_plainly_wrong(trial: Trial) -> bool:
    """A few wrong elements may only be values that the first draw happened to lack."""
    if (mismatch := trial.mismatch) is None or mismatch.is_slight:
        return False
    return mismatch.wrong is None or len(mismatch.wrong) >= trial.outcome.outputs[mismatch.output].numel() / 10
