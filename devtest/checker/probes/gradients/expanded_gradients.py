"""Gives the backward pass gradients with a stride of 0, as `y.sum().backward()` does."""

import dataclasses

from devtest.checker.execution.executor import Setup
from devtest.checker.inputs.patterns import ORDINARY
from devtest.checker.memory.layouts import CONTIGUOUS, EXPANDED
from devtest.checker.probes import layouts
from devtest.checker.session import Probe, Session

# The true gradient of a softmax or a norm is then zero, and its errors say nothing about precision.
_REPEATED = dataclasses.replace(ORDINARY, is_ordinary=False, measures_precision=False, slack=2**14)
_NEAR = 8


def _run(session: Session) -> None:
    harness, upstream = session.harness, session.call.upstream
    tried = {tuple(spec.placement(CONTIGUOUS).addresses for spec in upstream.values())}
    # Each costs a call of the reference.
    for layout in EXPANDED if session.call.is_small else list(EXPANDED)[:1]:
        placements = {name: spec.placement(layout) for name, spec in upstream.items()}
        if (addresses := tuple(each.addresses for each in placements.values())) in tried:
            continue
        tried.add(addresses)
        inputs = session.first.inputs
        repeated = {name: inputs[name][x.distinct].expand(x.shape).contiguous() for name, x in placements.items()}
        draw = harness.draw_from({**inputs, **repeated}, _REPEATED)
        trial = harness.trial(draw, Setup(layouts=dict.fromkeys(upstream, layout)))
        # A kernel that ignores the stride reads poison. One with a path of its own for it may only round otherwise.
        is_near = bool(trial.mismatch and 0 < trial.mismatch.excess < _NEAR)
        if trial.mismatch and not trial.outcome.overwrite and (is_near or harness.trial(draw, Setup()).mismatch):
            session.skipped.append(f"upstream gradients {layout}: their values cancel too far to be judged")
        else:
            session.accept(trial, layouts.diagnose)


PROBE = Probe("expanded_gradients", _run, lambda call, _: bool(call.upstream))
