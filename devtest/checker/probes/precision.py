"""Draws more ordinary values while the errors are too few to tell rounding from a bug."""

import itertools

from devtest.checker.execution.executor import Setup
from devtest.checker.inputs.patterns import ORDINARY
from devtest.checker.inputs.sampling import varies
from devtest.checker.session import Probe, Session

_MOST_DRAWS, _MOST_CHEAP_DRAWS = 48, 256


def _run(session: Session) -> None:
    is_cheap, judge = session.call.is_small, session.harness.judge
    patterns = [ORDINARY]
    # Only if the operator has been seen to take it.
    if (updates := judge.pattern_for_updates) and any(updates.description in run for run, _ in session.passed):
        patterns.append(updates)
    for pattern in itertools.islice(itertools.cycle(patterns), _MOST_CHEAP_DRAWS if is_cheap else _MOST_DRAWS):
        if not judge.is_in_doubt(is_cheap):
            break
        session.require(session.harness.draw(pattern), Setup())


PROBE = Probe("precision", _run, lambda call, _: any(map(varies, call.inputs.values())))
