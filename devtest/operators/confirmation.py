"""Runs one of an operator's hundreds of checks, among which a rare false alarm would no longer be rare."""

import dataclasses

from devtest.checker.check import Check
from devtest.checker.results import Bug, CheckFailure

IMPRECISE = (Bug.LOST_PRECISION, Bug.BIASED_ROUNDING)
_SECOND_OPINIONS = 2


def run_confirmed(check: Check) -> None:
    """Lost precision is a matter of chance on a few values, so it counts only if other data shows it too."""
    __tracebackhide__ = True
    try:
        check.run(save=False)
    except CheckFailure as failure:
        if failure.kind not in IMPRECISE or all(_fails(check, other + 1) for other in range(_SECOND_OPINIONS)):
            raise


def _fails(check: Check, offset: int) -> bool:
    try:
        dataclasses.replace(check, seed=check.seed + offset).run(save=False)
    except CheckFailure:
        return True
    return False


def with_files(check: Check, failure: CheckFailure) -> CheckFailure:
    """Runs a failed check again to save its inputs, now that it is known to be the one to report."""
    if not failure.device_failed:
        try:
            check.run()
        except CheckFailure as again:
            return again if again.kind is failure.kind else failure
    return failure  # it shows only now and then, or only on the first call
