"""Varies the parameters and buffers that a module starts as constants. A weight of ones hides its own misuse."""

import dataclasses

import torch

from devtest.checker import diagnosis
from devtest.checker.call import Call
from devtest.checker.elements import same_bits
from devtest.checker.execution.executor import Setup
from devtest.checker.execution.harness import Harness, Trial
from devtest.checker.inputs.draw import ReferenceFailed
from devtest.checker.inputs.patterns import ORDINARY
from devtest.checker.inputs.sampling import generator_for
from devtest.checker.results import Finding
from devtest.checker.session import Probe, Session
from devtest.checker.specs import Given


def _is_constant(spec: Given) -> bool:
    is_registered = spec.device is None and not spec.is_reference_only
    if spec.data is None or not (is_registered and spec.is_widened and spec.dtype.is_floating_point):
        return False
    if spec.data.numel() == 1:  # any other number, such as an epsilon, shows its own misuse
        return spec.data.item() in (0, 1)
    return spec.data.numel() > 1 and spec.data.is_contiguous() and torch.equal(*spec.data.aminmax())


def _constants(call: Call) -> list[str]:
    return [name for name, spec in call.given.items() if _is_constant(spec)]


def _varied(values: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Within half of the constant, so that a variance stays positive; or within 0.5 of zero."""
    noise = torch.rand(values.shape, dtype=torch.float32, device=values.device, generator=generator) - 0.5
    return torch.where(values == 0, noise, values * (1 + noise)).to(values.dtype)


def _run(session: Session) -> None:
    first, names = session.first, _constants(session.call)
    generator = generator_for(session.call.data_device, session.seed, "parameters")
    inputs = {name: _varied(values, generator) if name in names else values for name, values in first.inputs.items()}
    pattern = dataclasses.replace(ORDINARY, description=f"ordinary values, and {', '.join(names)} varied")
    try:
        draw = session.harness.draw_from(inputs, pattern)
    except ReferenceFailed as failure:
        session.skipped.append(f"{pattern.description}: the reference raised {failure.__cause__!r}")
        return
    before, after = first.forward_answers, draw.forward_answers
    if draw.all_nan(session.call) or all(same_bits(before[name], after[name]) for name in before):
        session.skipped.append(f"{pattern.description}: the reference does not follow them")
    else:
        session.require(draw, Setup(), _diagnose)


def _diagnose(harness: Harness, trial: Trial) -> Finding:
    if found := diagnosis.evident(trial):
        return found
    assert trial.mismatch is not None
    advice = "It is right with the constants that the module starts with. Look for a parameter that is left out."
    return Finding(diagnosis.plain_bug(trial.mismatch.output), f"{trial.mismatch.text}\n{advice}")


PROBE = Probe("parameters", _run, lambda call, _: bool(call.reference and _constants(call)))
