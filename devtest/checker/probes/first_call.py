"""Calls the operator on ordinary values, then its backward pass, and makes sure that every output is judged."""

from collections.abc import Mapping

from devtest.checker.call import Tensors
from devtest.checker.execution.executor import Setup
from devtest.checker.execution.harness import Harness, Trial
from devtest.checker.results import Bug, Finding, VacuousCheck
from devtest.checker.session import Found, Probe, Session
from devtest.checker.tolerance.verify import accepts_nonsense
from devtest.settings import unknown


def _run(session: Session) -> None:
    trial = _call(session)
    if session.call.differentiated:
        if not trial.outcome.differentiable:
            raise Found(Finding(Bug.WRONG_GRADIENT, "No output of the operator requires grad."), trial)
        outputs = {name: trial.outcome.outputs[name] for name in trial.outcome.differentiable}
        session.harness = Harness(session.call.with_backward(outputs), session.options, session.seed)
        trial = _call(session)
    _ensure_all_are_judged(session, trial.outcome.outputs)


def _call(session: Session) -> Trial:
    for name in session.first.all_nan(session.call):
        raise VacuousCheck(
            f"no element of {name} is both defined and a number in the reference's answer, so this check could "
            "not fail. Keep the inputs in the operator's domain with low=, high= or constraint=."
        )
    trial = session.require(session.first, Setup())
    if not trial.outcome.outputs:
        raise VacuousCheck("the operator has no Output or InOut and returns nothing, so this check could not fail.")
    return trial


def _ensure_all_are_judged(session: Session, outputs: Tensors) -> None:
    """An output that the reference leaves out is judged only if `verify` objects to nonsense in it."""
    tolerance, verify = session.options.tolerance, session.options.verify
    for name in tolerance.keys() - outputs.keys() if isinstance(tolerance, Mapping) else ():
        raise unknown("output in tolerance", str(name), outputs)
    for name, values in outputs.items():
        if session.first.expected.get(name) is not None or not values.numel():
            continue
        if verify is None:
            raise VacuousCheck(f"nothing judges {name}: return its value from the reference, or pass verify=.")
        if accepts_nonsense(verify, session.call, session.first, outputs, name):
            raise VacuousCheck(
                f"verify accepts nonsense for {name}, so this check could not fail. Make it raise or return False."
            )


PROBE = Probe("first_call", _run)
