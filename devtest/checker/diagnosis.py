"""Names the bug behind a failed probe, by running it again with one thing changed at a time."""

import dataclasses

import torch

from devtest.checker import data_patterns
from devtest.checker.call import GRAD
from devtest.checker.case import ReferenceFailed
from devtest.checker.distances import typical, wide
from devtest.checker.failures import Bug, Finding
from devtest.checker.layouts import MISALIGNED
from devtest.checker.poison import Fill
from devtest.checker.prober import Probe, Prober
from devtest.checker.specs import Input, Workspace
from devtest.checker.trial import AROUND, INSIDE, Outcome, Setup
from devtest.tensors import is_integral

_PRECISION_HINT = (
    "Look for a lower-precision path or accumulator, or a dropped term.\n"
    "If the kernel is meant to round inside, pass compute_dtype=."
)


def diagnose(prober: Prober, probe: Probe) -> Finding:
    if (error := probe.outcome.error) is not None:
        return _exception(probe, error)
    # First, since such a result changes from run to run, which would mislead every other test.
    if unwritten := _unwritten_result(prober, probe):
        return unwritten
    if probe.setup.layouts and not prober.probe(probe.case, Setup(probe.setup.fill)).failed:
        return _layout(prober, probe)
    if probe.outcome.damage:
        return probe.outcome.damage
    mismatch = probe.mismatch
    assert mismatch is not None
    if mismatch.bug in (Bug.WRONG_SHAPE, Bug.BIASED_ROUNDING):
        return Finding(mismatch.bug, mismatch.text)
    if probe.setup.delay:
        found = Finding(
            Bug.WRONG_STREAM,
            "It is wrong only when the current stream is late. Launch all work on torch.cuda.current_stream().",
        )
    else:
        found = _unsteady(prober, probe) or _poison(prober, probe) or _values(prober, probe)
    return Finding(found.bug, f"{mismatch.text}\n{found.text}".strip())


def _exception(probe: Probe, error: Exception) -> Finding:
    text = f"{type(error).__name__}: {error}"
    if probe.outcome.is_fault:
        misaligned = MISALIGNED in probe.setup.layouts.values() and "misaligned" in text
        return Finding(Bug.ASSUMED_ALIGNMENT if misaligned else Bug.DEVICE_FAULT, text)
    if probe.outcome.damage:
        return Finding(probe.outcome.damage.bug, f"{probe.outcome.damage.text}\nThen it raised {text}")
    if probe.setup.layouts:
        text += "\nA layout that layouts= names must work, and this kind of error is no refusal of any other."
    elif probe.case.pattern is not data_patterns.NORMAL:
        text += "\nIf such inputs are not valid, say so with low=, high=, dist= or constraint=."
    return Finding(Bug.EXCEPTION, text)


def _layout(prober: Prober, probe: Probe) -> Finding:
    layouts = probe.setup.layouts
    symptom = probe.mismatch.text if probe.mismatch else probe.outcome.damage.text if probe.outcome.damage else ""
    if probe.outcome.damage and probe.mismatch:
        symptom += f"\n{probe.outcome.damage.text}"
    advice = 'Handle that, or refuse it by raising, or leave it out with layouts=["contiguous"].'
    if set(layouts.values()) == {MISALIGNED}:
        where = f"It is wrong when {' and '.join(layouts)} starts one element past an aligned address."
        return Finding(Bug.ASSUMED_ALIGNMENT, f"{symptom}\n{where} {advice}")
    strides = (
        f"{name} is {layout}, with strides {prober.bench.placement(name, layout).strides}"
        for name, layout in layouts.items()
    )
    where = f"It is wrong when {' and '.join(strides)}."
    if not probe.mismatch and probe.outcome.damage:
        return Finding(probe.outcome.damage.bug, f"{symptom}\n{where}")
    if not prober.probe(probe.case, dataclasses.replace(probe.setup, fill=Fill.ZERO)).failed:
        return Finding(Bug.OUT_OF_BOUNDS_READ, f"{symptom}\n{where} What lies between the elements reaches the result.")
    return Finding(Bug.IGNORED_STRIDES, f"{symptom}\n{where} {advice}")


def _changed(one: Outcome, other: Outcome, prober: Prober) -> bool:
    """Whether two runs differ by more than a different order of additions could make them."""
    if one.outputs.keys() != other.outputs.keys():
        return True
    for name, values in one.outputs.items():
        first, second = (wide(prober.defined(name, x)) for x in (values, other.outputs[name]))
        if first.shape != second.shape:
            return True
        slack = 0 if is_integral(values.dtype) else 0.02
        scale = min(typical(x.abs().nan_to_num(0, 0).view(-1)) for x in (first, second))
        if not torch.allclose(first, second, rtol=slack, atol=slack * scale, equal_nan=True):
            return True
    return False


def _unwritten_result(prober: Prober, probe: Probe) -> Finding | None:
    """For a result that the operator allocates itself, which has no poison of ours."""
    if probe.mismatch is None or probe.outcome.damage or probe.setup.delay:
        return None
    name, wrong = probe.mismatch.output, probe.mismatch.wrong
    if name in prober.call.specs or wrong is None:
        return None
    like = probe.outcome.outputs[name]

    def holds_torchs_poison(poison_allocations: bool) -> torch.Tensor:
        # Freed memory is soon handed out again, and may still hold the NaN of an earlier run.
        spares = [torch.zeros_like(like, device=prober.call.device) for _ in range(min(64, 2 + 2**20 // like.numel()))]
        spares.clear()
        setup = dataclasses.replace(probe.setup, poison_allocations=poison_allocations, fill=Fill.MODEST)
        values = prober.run(probe.case, setup).outputs.get(name, like).view(-1)[wrong]
        if values.dtype == torch.bool:
            return values
        return values == torch.iinfo(values.dtype).max if is_integral(values.dtype) else wide(values).isnan()

    poisoned = holds_torchs_poison(True)
    if poisoned.any() and any((poisoned & ~holds_torchs_poison(False)).any() for _ in range(4)):
        text = f"{probe.mismatch.text}\nThe result depends on memory from torch.empty that was never written."
        return Finding(Bug.UNWRITTEN_OUTPUT, text)
    return None


def _unsteady(prober: Prober, probe: Probe) -> Finding | None:
    if _changed(probe.outcome, prober.run(probe.case, probe.setup), prober):
        return Finding(
            Bug.STALE_STATE,
            "The same call gives another result each time: look for state that outlives a call, or a race.",
        )
    return None


def _poison(prober: Prober, probe: Probe) -> Finding | None:
    """Changes the poison of one region after another, until the result changes too."""
    assert probe.mismatch is not None
    specs, other = prober.call.specs, Fill.HIGH if probe.setup.fill is Fill.MODEST else Fill.MODEST
    regions = [(name, INSIDE) for name, spec in specs.items() if not isinstance(spec, Input)]
    regions += [(name, AROUND) for name in specs]
    for count, (name, region) in enumerate(regions, 1):
        setup = dataclasses.replace(probe.setup, other_fills=dict.fromkeys(regions[:count], other))
        outcome = prober.run(probe.case, setup)
        if outcome.error or not _changed(probe.outcome, outcome, prober):
            continue
        if region == AROUND:
            return Finding(Bug.OUT_OF_BOUNDS_READ, f"The result depends on the memory just outside {name}.")
        if isinstance(specs[name], Workspace):
            return Finding(Bug.DIRTY_WORKSPACE, f"The result depends on what {name} held before the call.")
        left = prober.holds_poison(name, setup, outcome.outputs[name])
        left &= prober.holds_poison(name, probe.setup, probe.outcome.outputs[name])
        if count := int(prober.defined(name, left).sum()):
            return Finding(Bug.UNWRITTEN_OUTPUT, f"The operator never writes {count} element(s) of {name}.")
        return Finding(
            Bug.READ_BEFORE_WRITE,
            f"The result depends on what {name} held before the call. If it should, declare that with InOut.",
        )
    return None


def _values(prober: Prober, probe: Probe) -> Finding:
    mismatch, pattern = probe.mismatch, probe.case.pattern
    assert mismatch is not None
    is_about_an_average = mismatch.is_slight and mismatch.wrong is None
    if prober.baseline is not None and not is_about_an_average and _is_stale(prober, probe):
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
    if pattern is not data_patterns.NORMAL:
        inputs = [name for name, spec in prober.call.inputs.items() if spec.is_free]
        ranges = " and ".join(_range_of(name, probe.case.inputs[name]) for name in inputs)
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


def _is_stale(prober: Prober, probe: Probe) -> bool:
    """Whether data like that of the first call, which was right, now comes out plainly wrong."""
    if probe.case is prober.first or prober.probe(prober.first, Setup()).failed:
        return True
    try:
        fresh = [prober.probe(prober.draw(data_patterns.NORMAL), Setup()) for _ in range(2)]
    except ReferenceFailed:
        return False
    return all(map(_is_plainly_wrong, fresh))


def _is_plainly_wrong(probe: Probe) -> bool:
    """A few wrong elements may only be values that the first draw happened to lack."""
    if (mismatch := probe.mismatch) is None or mismatch.is_slight:
        return False
    return mismatch.wrong is None or len(mismatch.wrong) >= probe.outcome.outputs[mismatch.output].numel() / 10
