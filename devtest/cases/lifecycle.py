"""What happens around every case, whichever runner starts it."""

import contextlib
import faulthandler
import functools
import os
import unittest
from collections.abc import Callable, Iterator
from typing import NoReturn

import torch

from devtest import settings
from devtest.cases import marks, own_process, torch_state
from devtest.cases.case import Case
from devtest.hardware import registry
from devtest.hardware.backend import Policy, tol

__unittest = __tracebackhide__ = True

crash_log = 2
"""The file descriptor that gets the stack of a case that ends its process."""


@contextlib.contextmanager
def running(case: Case, name: str) -> Iterator[None]:
    """Seeds the case called `name`, applies its device's policies, and puts torch's settings back after it."""
    saved, checked_sparse = torch_state.snapshot(), bool(torch._C._check_sparse_tensor_invariants())
    outer = settings.running_case, marks.running_device
    settings.running_case, marks.running_device = name, case.home
    real_exit, os._exit = os._exit, functools.partial(_exit_in_a_case, os._exit, os.getpid())
    try:
        seed = torch_state.seed_for(name, settings.current().seed)
        torch_state.seed_all(seed)
        # As PyTorch's TestCase does: a malformed sparse tensor raises instead of corrupting memory.
        torch._C._set_check_sparse_tensor_invariants(True)
        with registry.backends()[case.home].around_case(_policy(case, seed)):
            yield
    finally:
        settings.running_case, marks.running_device = outer
        os._exit = real_exit
        # Apart from the snapshot, which is quick to restore only if nothing in it has changed.
        torch._C._set_check_sparse_tensor_invariants(checked_sparse)
        torch_state.restore(saved)


def _exit_in_a_case(real_exit: Callable[[int], NoReturn], pid: int, status: int) -> NoReturn:
    """Stands in for os._exit, which would otherwise end pytest or unittest early, and green."""
    if os.getpid() != pid or not settings.running_case:
        real_exit(status)
    os.write(crash_log, f"{settings.running_case} called os._exit({status})\n".encode())
    faulthandler.dump_traceback(crash_log, all_threads=False)
    real_exit(status if own_process.is_provided else status % 256 or 1)


def _policy(case: Case, seed: int) -> Policy:
    declared = case.test.marks
    target = settings.current().target
    # MAGMA works on the default stream whatever the current one is.
    uses_magma = "magma" in (*map(str, declared.requirements), *(target.requires if target else ()))
    return Policy(seed, not (declared.default_stream or uses_magma), not declared.no_leak_check, declared.isolated)


def could_be_expected(case: Case, error: BaseException) -> bool:
    """False for an error that says nothing of the code under test, and so is never the failure that was expected."""
    # PyTorch's @ops raises a bare Exception from the real one, to name the sample.
    if type(error) is Exception and error.__cause__:
        error = error.__cause__
    is_mistake = isinstance(error, NameError | ImportError | SyntaxError | settings.UsageError)
    is_misspelt = isinstance(error, AttributeError) and isinstance(error.obj, unittest.TestCase)
    return not (is_mistake or is_misspelt) and case.entered_body(error)


def tolerance_of(case: Case, of_class: tol) -> tol:
    """The class's, or the first override that names the case's dtype; and no less than its backend's."""
    dtype = case.dtype
    atol, rtol = next((table[dtype] for table in case.test.marks.tolerances if dtype and dtype in table), of_class)
    own = tol(atol, of_class.rtol if rtol is None else rtol)
    floor = registry.backends()[case.home].tolerance(case.test.source_name, dtype)
    return tol(*map(max, own, floor)) if floor else own
