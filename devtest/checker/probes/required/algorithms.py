"""Asks whether each named algorithm is available, and whether the heuristic picks it."""

from devtest.checker.results import Bug, Finding
from devtest.checker.session import Found, Probe, Session


def _run(session: Session) -> None:
    offers = []
    for name, spec in session.call.algorithms.items():
        arguments = session.harness.executor.arguments(session.first.inputs)
        available = list(spec.available(arguments) if callable(spec.available) else spec.available)
        offers.append(f"{name}: {', '.join(available) or 'none'}")
        session.facts["available"] = "; ".join(offers)
        if spec.chosen and (chosen := spec.chosen(arguments)) != spec.name:
            raise Found(Finding(Bug.WRONG_ALGORITHM, f"The heuristic chose {chosen!r}, not {spec.name!r}."))
        if spec.name not in available:
            raise Found(Finding(Bug.WRONG_ALGORITHM, f"{spec.name!r} is not available for these arguments."))


PROBE = Probe("algorithms", _run)
