"""Repeats the first call with each poison not yet used. One of them tells a NaN from an unwritten element."""

from devtest.checker.execution.executor import Setup
from devtest.checker.memory.poison import POISONS, Fill
from devtest.checker.session import Probe, Session
from devtest.tensors import is_integral


def _run(session: Session) -> None:
    used = {setup.fill for _, setup in session.passed}
    # On ordinary values only a modest poison shows a stray `+=`.
    fills = [fill for fill in POISONS if fill not in used or fill is Fill.MODEST]
    if any(is_integral(spec.dtype) for spec in session.call.inputs.values()):
        fills.append(Fill.ONES)
    for fill in fills:
        session.require(session.first, Setup(fill))
    if session.harness.executor.resizes:
        session.skipped.append("guard bands around what the operator allocates: it resizes such a tensor")


PROBE = Probe("poisons", _run)
