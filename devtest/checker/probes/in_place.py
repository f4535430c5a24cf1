"""Calls the operator with an input as its output, where `Output(may_alias=...)` says that callers may."""

import dataclasses
from typing import Any

from devtest.checker import diagnosis
from devtest.checker.call import Call
from devtest.checker.execution.executor import Setup
from devtest.checker.execution.harness import Harness
from devtest.checker.results import Bug, Finding
from devtest.checker.session import Found, Probe, Session
from devtest.checker.specs import FORWARD, InOut, Output
from devtest.settings import UsageError, unknown


def _pairs(call: Call) -> list[tuple[str, str]]:
    outputs = {name: spec for name, spec in call.written.items() if isinstance(spec, Output)}
    return [(output, source) for output, spec in outputs.items() for source in spec.aliased_inputs]


def _aliased(call: Call, output: str, source: str) -> Call:
    """Forward only: autograd has no use for an input that is gone."""
    if source not in call.inputs:
        raise unknown(f"input in may_alias of {output}", source, call.inputs)
    spec, out = call.inputs[source], call.written[output]
    if isinstance(spec, InOut) or (spec.shape, spec.dtype) != (out.shape, out.dtype):
        raise UsageError(f"{output} may alias only an Input of its own shape and dtype, but {source} is {spec!r}.")
    flat = call.without_gradients().flattened()

    def op(**arguments: Any) -> Any:
        returned = flat.op(**arguments | {output: arguments[source]})
        arguments[output].copy_(arguments[source])
        return returned

    scratch = dataclasses.replace(flat.inputs[source], overwritten_in=FORWARD)
    return dataclasses.replace(flat, op=op, arguments={**flat.arguments, source: scratch})


def _run(session: Session) -> None:
    for output, source in _pairs(session.call):
        harness = Harness(_aliased(session.call, output, source), session.options, session.seed)
        trial = harness.trial(harness.first, Setup(note=f"{source} as {output}"))
        if trial.failed:
            advice = f"It is wrong only when {output} is {source}. Look for a read of an element after its write."
            symptom = trial.mismatch.text if trial.mismatch else ""
            raise Found(diagnosis.evident(trial) or Finding(Bug.WRONG_IN_PLACE, f"{symptom}\n{advice}"), trial)
        session.accept(trial)


PROBE = Probe("in_place", _run, lambda call, _: bool(_pairs(call)))
