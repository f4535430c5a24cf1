"""Runs one of an operator's hundreds of checks, among which a rare false alarm would no longer be rare."""

import dataclasses

import torch

from devtest.checker.call import Unjudged
from devtest.checker.check import Check
from devtest.checker.execution import devices
from devtest.checker.results import Bug, CheckFailure
from devtest.settings import UsageError

IMPRECISE = (Bug.LOST_PRECISION, Bug.BIASED_ROUNDING)
_SECOND_OPINIONS = 2


class InvalidInput(Exception):
    """The reference rejects these arguments, or gives nothing to judge by."""


def run_confirmed(check: Check) -> None:
    """Raises `CheckFailure`, `InvalidInput`, or `torch.OutOfMemoryError` whoever ran out.

    Lost precision is a matter of chance on a few values, so it counts only if other data shows it too.
    """
    __tracebackhide__ = True
    try:
        check.run(save=False)
    except CheckFailure as failure:
        if isinstance(failure.__cause__, torch.OutOfMemoryError):
            raise failure.__cause__ from None
        if failure.kind not in IMPRECISE or all(_fails(check, other + 1) for other in range(_SECOND_OPINIONS)):
            raise
    except Unjudged:
        raise
    except UsageError as error:
        if isinstance(error.__cause__, torch.OutOfMemoryError):
            raise error.__cause__ from None
        if isinstance(error.__cause__, Exception) and devices.is_fault(error.__cause__, check.call.reference_device):
            raise UsageError(
                f"the reference broke the device at {check.facts.get('sizes')}, perhaps by an index out of range. "
                "Let each index's high= follow the sizes, or return None for sizes that clash."
            ) from error
        raise InvalidInput(str(error).splitlines()[0]) from error


def _fails(check: Check, offset: int) -> bool:
    try:
        dataclasses.replace(check, seed=check.seed + offset).run(save=False)
    except (CheckFailure, UsageError):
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
