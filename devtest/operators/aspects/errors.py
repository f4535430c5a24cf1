"""The bad arguments that were declared raise what was declared, and write nothing out of bounds first."""

import dataclasses
import functools
import re
from collections.abc import Mapping

from devtest.checker import diagnosis
from devtest.checker.call import Call
from devtest.checker.execution.executor import Setup
from devtest.checker.execution.harness import Trial
from devtest.checker.results import Bug, Finding
from devtest.checker.session import Found, Probe, Session
from devtest.operators import wrapping
from devtest.operators.declaration import BadCall, Declaration, evaluate
from devtest.operators.tester import Aspect, Tester


def _run(tester: Tester) -> None:
    __tracebackhide__ = True
    declaration = tester.declaration
    made = functools.partial(evaluate, sizes=declaration.typical, dtype=tester.dtype, seed=tester.seed)
    for bad in declaration.bad_calls:
        changes, usual = made(bad.arguments) if callable(bad.arguments) else bad.arguments, made(declaration.arguments)
        arguments = {**usual, **changes} if isinstance(usual, Mapping) and isinstance(changes, Mapping) else changes
        check = wrapping.with_call(declaration.prepare(arguments, tester.device, tester.seed), reference=None)
        options = dataclasses.replace(check.options, constraint=None)
        dataclasses.replace(check, options=options, probes=[Probe("errors", functools.partial(_probe, bad))]).run()
        tester.coverage.passed += 1


def _probe(bad: BadCall, session: Session) -> None:
    trial = Trial(session.first, Setup(), session.harness.run(session.first, Setup()), None)
    error = trial.outcome.error
    if (trial.outcome.is_fault or trial.outcome.overwrite) and (found := diagnosis.evident(trial)):
        raise Found(found, trial)
    if not (isinstance(error, bad.error) and re.search(bad.pattern, str(error))):
        names = " or ".join(kind.__name__ for kind in (bad.error if isinstance(bad.error, tuple) else [bad.error]))
        wanted = f"{names} with a message that matches {bad.pattern!r}" if bad.pattern else names
        seen = f"raised {type(error).__name__}: {error}" if error else "raised nothing."
        raise Found(Finding(Bug.MISSING_ERROR, f"It should raise {wanted}, but it {seen}"), trial)


def _why_not(declaration: Declaration, call: Call, device: str) -> str | None:
    return None if declaration.bad_calls else "no errors= were declared"


ASPECT = Aspect("errors", _run, _why_not)
