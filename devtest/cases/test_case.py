"""The base class of devtest's tests."""

import contextlib
import functools
import inspect
import unittest
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from absl import flags
from absl.testing import absltest

from devtest import settings
from devtest.cases import lifecycle, members, own_process, torch_state
from devtest.cases.assertions import TensorAssertions
from devtest.cases.case import Case
from devtest.cases.marks import class_marks
from devtest.hardware import registry
from devtest.hardware.backend import tol

__unittest = __tracebackhide__ = True

Value = TypeVar("Value")


class _OfClass(Generic[Value]):
    """A read-only attribute of a class and its instances, computed on use."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> Value:
        return self._compute(owner)


def _cuda_fact(cls: "type[TestCase]", name: str) -> Any:
    return registry.fact(name) if cls.device_type == "cuda" else None


class TestCase(TensorAssertions, absltest.TestCase):
    """An `absltest.TestCase` that compares tensors, seeds each case, and restores torch's settings after it.

    Overrides of `setUp`, `tearDown` and `setUpClass` need not call `super()`.
    """

    device_type = "cpu"
    cudnn_version = _OfClass(lambda cls: _cuda_fact(cls, "cudnn"))
    no_cudnn = _OfClass(lambda cls: not _cuda_fact(cls, "cudnn"))
    no_magma = _OfClass(lambda cls: not _cuda_fact(cls, "magma"))

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        members.expand_absl_tests(cls)
        _seed_class_set_up(cls)

    def __init__(self, methodName: str = "runTest") -> None:
        case = members.generated_cases(type(self)).get(methodName)
        if case and not hasattr(self, methodName):
            members.publish(type(self), case)
        super().__init__(methodName)

    @classmethod
    def has_cudnn(cls) -> bool:
        return not cls.no_cudnn

    @classmethod
    def get_primary_device(cls) -> str:
        return cls.get_all_devices()[0]

    @classmethod
    def get_all_devices(cls) -> list[str]:
        return list(registry.backends()[cls.device_type].devices())

    # unittest's own steps. Hooking these, and not setUp, leaves nothing for a subclass to forget.

    def run(self, result: unittest.TestResult | None = None) -> unittest.TestResult | None:
        if self._case.expects_failure and not self._is_delegated:
            self.__unittest_expecting_failure__ = True
        return super().run(result)

    @functools.cached_property
    def _case(self) -> Case:
        return members.case_of(type(self), self._testMethodName)

    @property
    def _is_delegated(self) -> bool:
        return self._case.test.marks.isolated and not own_process.is_provided

    def _callSetUp(self) -> None:
        case = self._case
        if reason := case.skip_reason():
            raise unittest.SkipTest(reason)
        if case.test.mistake:
            raise settings.UsageError(case.test.mistake)
        if self._is_delegated:
            return
        if (for_class := class_marks(type(self))).late_skips:
            for_class.raise_if_skipped(case.device, (self,), case.all_arguments())
        if not flags.FLAGS.is_parsed():
            # Under unittest nothing parses them, and create_tempdir reads one.
            flags.FLAGS.mark_as_parsed()
        self._mishap: BaseException | None = None
        context = lifecycle.running(case, f"{type(self).__name__}.{case.name}")
        context.__enter__()
        self.addCleanup(self._leave, context, set(vars(self)))
        try:
            super()._callSetUp()  # type: ignore[misc]
        except BaseException as error:
            self._mishap = error
            raise

    def _callTestMethod(self, method: Callable[[], object]) -> None:
        outcome: Any = self._outcome
        if self._is_delegated:
            outcome.expecting_failure = False
            return own_process.run(
                inspect.getfile(type(self)), f"{type(self).__name__}.{self._case.name}", self._case.home
            )
        # Only now, so that an override also beats what setUp assigns.
        self.precision, self.rel_tol = lifecycle.tolerance_of(self._case, tol(self.precision, self.rel_tol))
        try:
            super()._callTestMethod(method)  # type: ignore[misc]
        except BaseException as error:
            self._mishap = error
            if not lifecycle.could_be_expected(self._case, error):
                outcome.expecting_failure = False
            raise
        if not outcome.success:
            self._mishap = AssertionError("a subtest did not pass")
        return None

    def _callTearDown(self) -> None:
        if not self._is_delegated:
            super()._callTearDown()  # type: ignore[misc]

    def _leave(self, context: contextlib.AbstractContextManager[None], attributes: set[str]) -> None:
        mishap, self._mishap = self._mishap, None
        if self._case.home != "cpu":
            # What setUp stored on the instance is no leak.
            for name in vars(self).keys() - attributes:
                delattr(self, name)
        context.__exit__(type(mishap) if mishap else None, mishap, None)


def _seed_class_set_up(cls: type[TestCase]) -> None:
    """Makes what `setUpClass` draws independent of the cases that ran before it."""
    set_up = getattr(cls.setUpClass, "__func__", None)
    if set_up is None or set_up is absltest.TestCase.setUpClass.__func__ or hasattr(set_up, "is_seeded"):  # type: ignore[attr-defined]
        return

    @functools.wraps(set_up)
    def seeded(running_class: type) -> None:
        torch_state.seed_all(torch_state.seed_for(running_class.__name__, settings.current().seed))
        set_up(running_class)

    seeded.is_seeded = True  # type: ignore[attr-defined]
    cls.setUpClass = classmethod(seeded)  # type: ignore[method-assign,assignment]
