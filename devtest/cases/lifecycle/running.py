"""What happens around every case, whichever runner starts it."""

import faulthandler
import functools
import os
import unittest
from collections.abc import Callable
from typing import NoReturn

import torch

from devtest import settings, this_process
from devtest.cases.case import Case
from devtest.cases.lifecycle import torch_state
from devtest.hardware import registry
from devtest.hardware.backend import Policy

__unittest = __tracebackhide__ = True


class Running:
    """Seeds the case called `name` and applies its device's policies. `end` puts torch's settings back."""

    def __init__(self, case: Case, name: str) -> None:
        self._settings, self._checked_sparse = torch_state.snapshot(), torch._C._check_sparse_tensor_invariants()
        self._outer, self._real_exit = (this_process.running_case, this_process.running_device), os._exit
        home, seed = case.home, settings.seed_for(name)
        this_process.running_case, this_process.running_device = name, home
        os._exit = functools.partial(_exit_in_a_case, os._exit, os.getpid())
        try:
            torch_state.seed_all(seed)
            # As PyTorch's TestCase does: a malformed sparse tensor raises instead of corrupting memory.
            torch._C._set_check_sparse_tensor_invariants(True)
            self._hooks = registry.backends()[home].around_case(_policy(case, seed))
            self._hooks.__enter__()
        except BaseException:
            self._put_back()
            raise

    def end(self, mishap: BaseException | None) -> None:
        """The device's hooks see what the case raised, and may fail it."""
        try:
            self._hooks.__exit__(type(mishap) if mishap else None, mishap, mishap.__traceback__ if mishap else None)
        except BaseException as error:
            if error is not mishap:
                raise
        finally:
            self._put_back()

    def _put_back(self) -> None:
        this_process.running_case, this_process.running_device = self._outer
        os._exit = self._real_exit
        # Apart from the snapshot, which is quick to restore only if nothing in it has changed.
        torch._C._set_check_sparse_tensor_invariants(bool(self._checked_sparse))
        torch_state.restore(self._settings)


def _exit_in_a_case(real_exit: Callable[[int], NoReturn], pid: int, status: int) -> NoReturn:
    """Stands in for os._exit, which would otherwise end pytest or unittest early, and green."""
    if os.getpid() != pid or not this_process.running_case:
        real_exit(status)
    os.write(this_process.crash_log, f"{this_process.running_case} called os._exit({status})\n".encode())
    faulthandler.dump_traceback(this_process.crash_log, all_threads=False)
    real_exit(status if this_process.is_supervised else status % 256 or 1)


def _policy(case: Case, seed: int) -> Policy:
    declared = case.test.marks
    target = settings.current().target
    # MAGMA works on the default stream whatever the current one is.
    uses_magma = (target and "magma" in target.requires) or "magma" in map(str, declared.requirements)
    return Policy(seed, not (declared.default_stream or uses_magma), not declared.no_leak_check, declared.isolated)


def could_be_expected(case: Case, error: BaseException) -> bool:
    """False for an error that says nothing of the code under test, and so is never the failure that was expected."""
    # PyTorch's @ops raises a bare Exception from the real one, to name the sample.
    if type(error) is Exception and error.__cause__:
        error = error.__cause__
    is_mistake = isinstance(error, NameError | ImportError | SyntaxError | settings.UsageError)
    is_misspelt = isinstance(error, AttributeError) and isinstance(error.obj, unittest.TestCase)
    return not (is_mistake or is_misspelt) and case.entered_body(error)


def tolerance_of(case: Case, atol: float, rtol: float) -> tuple[float, float]:
    """The class's, as given, or the first override that names the case's dtype; and no less than its backend's."""
    dtype = case.dtype
    for table in case.test.marks.tolerances:
        if dtype and dtype in table:
            atol, own_rtol = table[dtype]
            rtol = rtol if own_rtol is None else own_rtol
            break
    floor = registry.backends()[case.home].tolerance(case.test.source_name, dtype)
    return (max(atol, floor[0]), max(rtol, floor[1])) if floor else (atol, rtol)
