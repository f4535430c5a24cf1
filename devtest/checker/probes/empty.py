"""Where the inputs or the outputs have no elements, repeats the first call with the empty axes grown."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import torch

from devtest.checker.call import GRAD, Tensors
from devtest.checker.elements import same_bits, wide
from devtest.checker.probes.required import first_call
from devtest.checker.results import Bug, Finding
from devtest.checker.session import Found, Probe, Session
from devtest.checker.specs import Input, Output
from devtest.settings import UsageError

_SIZE = 4


def _grown(value: Any) -> Any:
    if not isinstance(value, Input | Output) or all(value.shape):
        return value
    shape = [size or _SIZE for size in value.shape]
    if isinstance(value, Input) and value.data is not None:
        return dataclasses.replace(value, shape=shape, defined=None, data=value.data.new_zeros(shape))
    return dataclasses.replace(value, shape=shape, defined=None)


def _computed_wrongly(found: Found, on_empty: Tensors) -> bool:
    """An operator that has the size from elsewhere rightly raises, or answers as before, or leaves the rest alone."""
    if found.finding.bug not in (Bug.WRONG_RESULT, Bug.WRONG_GRADIENT) or not (found.trial and found.trial.mismatch):
        return False
    name, inputs = found.trial.mismatch.output, found.trial.draw.inputs
    values = found.trial.outcome.outputs[name]
    return bool(wide(values).any()) and not any(name in x and same_bits(values, x[name]) for x in (inputs, on_empty))


def _are_empty(tensors: Iterable[torch.Tensor]) -> bool:
    counts = [tensor.numel() for tensor in tensors]
    return bool(counts) and not any(counts)


def _run(session: Session) -> None:
    assert session.harness.baseline is not None
    outputs = session.harness.baseline.outcome.outputs
    forward = (values for name, values in outputs.items() if not name.endswith(GRAD))
    if not _are_empty(forward) and not _are_empty(session.first.inputs[name] for name in session.call.inputs):
        return
    arguments = {name: _grown(value) for name, value in session.call.arguments.items()}
    try:
        grown = Session(
            dataclasses.replace(session.call, arguments=arguments, upstream={}), session.options, session.seed
        )
        grown.run([first_call.PROBE])
    except Found as found:
        if _computed_wrongly(found, outputs) or (found.trial and found.trial.outcome.is_fault):
            text = f"{found.finding.text}\nThere was nothing to compute, so each size of 0 was tried as {_SIZE}."
            session.harness = grown.harness
            raise Found(Finding(found.finding.bug, text), found.trial) from None
    except UsageError:
        pass
    else:
        session.passed += [(f"{text}, each size of 0 as {_SIZE}", setup) for text, setup in grown.passed]
        return
    session.skipped.append("all values: there are no elements, and the operator takes no other size here")


PROBE = Probe("empty", _run)
