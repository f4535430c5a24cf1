"""What happens around every case, whichever runner starts it."""

import contextlib
import os
import unittest
from collections.abc import Iterator

import torch

from devtest import settings, this_process
from devtest.cases.case import Case
from devtest.cases.lifecycle import endings, exit_guard, seeding, torch_state
from devtest.hardware import registry, sanitizers
from devtest.hardware.backend import Policy

__unittest = __tracebackhide__ = True

_known_settings: torch_state.Snapshot | None = None


@contextlib.contextmanager
def back_to_back() -> Iterator[None]:
    """For cases with no fixture between them. Each leaves torch's settings as it found them, so one look serves all."""
    global _known_settings
    _known_settings = torch_state.snapshot()
    try:
        yield
    finally:
        _known_settings = None


class Running:
    """Seeds the case called `name` and applies its device's policies. `end` judges its ending and puts all back."""

    def __init__(self, case: Case, name: str) -> None:
        sanitizers.require_the_tool()
        exit_guard.install(os.getpid())
        self._compilations = torch_state.make_room_to_compile()
        self._checked_sparse = torch._C._check_sparse_tensor_invariants()
        self._settings = (None if this_process.case else _known_settings) or torch_state.snapshot()
        # One that names its own device may yet skip for the lack of it.
        device = "cpu" if case.own_device and registry.problem(case.home) else case.home
        self._outer, this_process.case = this_process.case, this_process.RunningCase(name, device)
        seed = settings.seed_for(name)
        try:
            seeding.seed_all(seed)
            # As PyTorch's TestCase does: a malformed sparse tensor raises instead of corrupting memory.
            torch._C._set_check_sparse_tensor_invariants(True)
            self._hooks = registry.backends()[device].around_case(_policy(case, seed))
            self._hooks.__enter__()
        except BaseException:
            self._put_back()
            raise
        self._offshoots = endings.Offshoots()

    def end(self, mishap: BaseException | None) -> None:
        """The device's hooks see what the case raised, and may fail it."""
        try:
            unnoticed = self._offshoots.end(has_failed=mishap is not None)
            torch_state.forget_compiled_code(since=self._compilations)
        finally:
            self._leave_hooks(mishap)
        if unnoticed:
            raise AssertionError("\n".join(unnoticed))

    def _leave_hooks(self, mishap: BaseException | None) -> None:
        try:
            self._hooks.__exit__(type(mishap) if mishap else None, mishap, mishap.__traceback__ if mishap else None)
        except BaseException as error:
            if error is not mishap:
                # The case's own error has been reported already.
                error.__suppress_context__ |= mishap is not None
                raise
        finally:
            self._put_back()

    def _put_back(self) -> None:
        this_process.case = self._outer
        # Apart from the snapshot, which is quick to restore only if nothing in it has changed.
        torch._C._set_check_sparse_tensor_invariants(bool(self._checked_sparse))
        torch_state.restore(self._settings)


def _policy(case: Case, seed: int) -> Policy:
    declared = case.test.marks
    if case.own_device and declared.home == "cpu":
        # It was not written for devtest's policies, and must pass as it does under plain pytest.
        return Policy(seed, side_stream=False, leak_check=False, isolated=declared.isolated)
    target = settings.current().target
    # MAGMA works on the default stream whatever the current one is.
    uses_magma = (target and "magma" in target.requires) or "magma" in map(str, declared.requirements)
    # A process group keeps buffers until it is destroyed, which is after the case.
    leak_check = not (declared.no_leak_check or declared.ranks)
    return Policy(seed, not (declared.default_stream or uses_magma), leak_check, declared.isolated)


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
