"""Draws more ordinary values while the errors are too few to tell rounding from a bug."""

from devtest.checker.execution.executor import Setup
from devtest.checker.inputs.patterns import ORDINARY
from devtest.checker.session import Probe, Session

_MOST_DRAWS, _MOST_CHEAP_DRAWS = 48, 256


def _run(session: Session) -> None:
    is_cheap = session.call.is_small
    for _ in range(_MOST_CHEAP_DRAWS if is_cheap else _MOST_DRAWS):
        if not session.harness.judge.is_in_doubt(is_cheap):
            break
        session.require(session.harness.draw(ORDINARY), Setup())


PROBE = Probe("precision", _run, lambda call, _: any(spec.is_free for spec in call.inputs.values()))
