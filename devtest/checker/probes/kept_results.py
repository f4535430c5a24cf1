"""Looks at whether later calls have changed what the first one returned."""

from devtest.checker.results import Bug, Finding
from devtest.checker.session import Found, Probe, Session


def _run(session: Session) -> None:
    if names := session.harness.executor.overwritten_results():
        text = (
            f"A later call overwrote what the first returned as {' and '.join(names)}.\n"
            "Look for a buffer that is kept between calls. If callers must copy it, return a clone."
        )
        raise Found(Finding(Bug.STALE_STATE, text), session.harness.baseline)


PROBE = Probe("kept_results", _run)
