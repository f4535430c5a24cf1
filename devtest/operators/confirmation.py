"""Runs one of an operator's hundreds of checks, among which a rare false alarm would no longer be rare."""

import contextlib
import dataclasses

import torch

from devtest.checker.call import GRAD, Unjudged
from devtest.checker.check import Check
from devtest.checker.execution import devices
from devtest.checker.results import Bug, CheckFailure
from devtest.settings import UsageError

IMPRECISE = (Bug.LOST_PRECISION, Bug.BIASED_ROUNDING)
_SECOND_OPINIONS = 2


class InvalidInput(Exception):
    """The reference rejects these arguments, or gives nothing to judge by."""


def run_confirmed(check: Check, is_degenerate: bool = False) -> None:
    """Raises `CheckFailure`, `InvalidInput`, or `torch.OutOfMemoryError` whoever ran out.

    Lost precision is a matter of chance on a few values, so it counts only if other data shows it too. At sizes that
    are degenerate, such as a norm over two values, a gradient may be all cancellation, so its error must be gross too.
    """
    __tracebackhide__ = True
    try:
        check.run(save=False)
    except CheckFailure as failure:
        if isinstance(failure.__cause__, torch.OutOfMemoryError):
            raise failure.__cause__ from None
        if is_degenerate and failure.kind in (*IMPRECISE, Bug.WRONG_GRADIENT) and check.options.tolerance is None:
            if _always_fails(_with_loose_gradients(check)):
                raise
        elif failure.kind not in IMPRECISE or _always_fails(check):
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


def _with_loose_gradients(check: Check) -> Check:
    inputs = check.call.inputs
    tolerance = {name + GRAD: 2**-2 if inputs[name].dtype.itemsize < 4 else 2**-8 for name in check.call.differentiated}
    return dataclasses.replace(check, options=dataclasses.replace(check.options, tolerance=tolerance))


def _always_fails(check: Check) -> bool:
    for offset in range(_SECOND_OPINIONS):
        with contextlib.suppress(CheckFailure, UsageError):
            dataclasses.replace(check, seed=check.seed + 1 + offset).run(save=False)
            return False
    return True


def with_files(check: Check, failure: CheckFailure) -> CheckFailure:
    """Runs a failed check again to save its inputs, now that it is known to be the one to report."""
    if not failure.device_failed:
        try:
            check.run()
        except CheckFailure as again:
            return again if again.kind is failure.kind else failure
    return failure  # it shows only now and then, or only on the first call
