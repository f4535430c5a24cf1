"""Where no output has an element, repeats the first call with the empty axes grown, so that some value is judged."""

import dataclasses
from typing import Any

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


def _computed_wrongly(found: Found) -> bool:
    """An operator that has the size from elsewhere rightly raises, or leaves the new elements alone."""
    if found.finding.bug not in (Bug.WRONG_RESULT, Bug.WRONG_GRADIENT) or not (found.trial and found.trial.mismatch):
        return False
    name, inputs = found.trial.mismatch.output, found.trial.draw.inputs
    values = found.trial.outcome.outputs[name]
    return bool(wide(values).any()) and not (name in inputs and same_bits(values, inputs[name]))


def _run(session: Session) -> None:
    assert session.harness.baseline is not None
    if any(values.numel() for values in session.harness.baseline.outcome.outputs.values()):
        return
    arguments = {name: _grown(value) for name, value in session.call.arguments.items()}
    try:
        grown = Session(
            dataclasses.replace(session.call, arguments=arguments, upstream={}), session.options, session.seed
        )
        grown.run([first_call.PROBE])
    except Found as found:
        if _computed_wrongly(found) or (found.trial and found.trial.outcome.is_fault):
            text = f"{found.finding.text}\nNo output has an element to judge, so each size of 0 was tried as {_SIZE}."
            session.harness = grown.harness
            raise Found(Finding(found.finding.bug, text), found.trial) from None
    except UsageError:
        pass
    else:
        session.passed += [(f"{text}, each size of 0 as {_SIZE}", setup) for text, setup in grown.passed]
        return
    session.skipped.append("all values: no output has an element, and the operator takes no other size here")


PROBE = Probe("empty", _run)
