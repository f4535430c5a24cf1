"""Weighs what only all the runs together can show: biased rounding, and a tolerance that passes anything."""

from devtest.checker.elements import wide
from devtest.checker.results import VacuousCheck
from devtest.checker.session import Probe, Session


def _run(session: Session) -> None:
    assert session.harness.baseline is not None
    session.check_bias(session.harness.baseline, final=True)
    for name, blind in session.harness.judge.blind.items():
        # An answer that is all zeros, or all rounding noise, is no fault of the tolerance.
        expected = session.first.expected[name]
        if blind and expected is not None and (wide(expected).abs() > 1e-9).any():
            raise VacuousCheck(
                f"the tolerance of {name} is so wide that zeros would pass for it, so this check could not fail. "
                "Give a narrower one, or inputs on which the reference is stable."
            )


PROBE = Probe("all_runs", _run)
