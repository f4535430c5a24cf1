"""The base class of devtest's tests."""

import functools
import inspect
import types
import unittest
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from absl import flags
from absl.testing import absltest

from devtest import settings
from devtest.cases.assertions import TensorAssertions
from devtest.cases.case import Case
from devtest.cases.expansion import members
from devtest.cases.lifecycle import own_process, torch_state
from devtest.cases.lifecycle import running as lifecycle
from devtest.cases.marks import class_marks
from devtest.hardware import registry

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

    # unittest's own steps. Hooking these, and not setUp, leaves nothing for a subclass to forget; and the
    # names with two underscores cannot clash with its own.

    def run(self, result: unittest.TestResult | None = None) -> unittest.TestResult | None:
        if self.__case.expects_failure and not own_process.is_needed(self.__case):
            self.__unittest_expecting_failure__ = True
        return super().run(result)

    @functools.cached_property
    def __case(self) -> Case:
        return members.case_of(type(self), self._testMethodName)

    def _callSetUp(self) -> None:
        case = self.__case
        if reason := case.skip_reason():
            raise unittest.SkipTest(reason)
        if case.test.mistake:
            raise settings.UsageError(case.test.mistake)
        self.__is_delegated = own_process.is_needed(case)
        if self.__is_delegated:
            return
        if (for_class := class_marks(type(self))).late_skips:
            # The test's own are its decorators' to raise.
            for_class.raise_if_skipped(case.device, (self,), case.all_arguments())
        if not flags.FLAGS.is_parsed():
            # Under unittest nothing parses them, and create_tempdir reads one.
            flags.FLAGS.mark_as_parsed()
        self.__mishap: BaseException | None = None
        running = lifecycle.Running(case, f"{type(self).__name__}.{case.name}")
        self.addCleanup(self.__leave, running, set(vars(self)))
        try:
            super()._callSetUp()  # type: ignore[misc]
        except BaseException as error:
            self.__mishap = error
            raise

    def _callTestMethod(self, method: Callable[[], object]) -> None:
        outcome: Any = self._outcome
        if self.__is_delegated:
            outcome.expecting_failure = False
            return own_process.run(
                inspect.getfile(type(self)), f"{type(self).__name__}.{self.__case.name}", self.__case.home
            )
        # Only now, so that an override also beats what setUp assigns.
        self.precision, self.rel_tol = lifecycle.tolerance_of(self.__case, self.precision, self.rel_tol)
        try:
            is_async = inspect.iscoroutinefunction(method)
            super()._callTestMethod(method if is_async else functools.partial(_call, method))  # type: ignore[misc]
        except BaseException as raised:
            # A subtest records an expected failure itself, and then raises only to stop the test.
            error = self.__mishap = outcome.expectedFailure[1] if outcome.expectedFailure else raised
            if outcome.expecting_failure and not lifecycle.could_be_expected(self.__case, error):
                outcome.expecting_failure, outcome.expectedFailure = False, None
                raise error from error.__cause__
            raise
        if not outcome.success:
            self.__mishap = AssertionError("a subtest did not pass")
        return None

    def _callTearDown(self) -> None:
        if not self.__is_delegated:
            super()._callTearDown()  # type: ignore[misc]

    def __leave(self, running: lifecycle.Running, attributes: set[str]) -> None:
        mishap, self.__mishap = self.__mishap, None
        if self.__case.home != "cpu":
            # What setUp stored on the instance is no leak.
            for name in vars(self).keys() - attributes:
                delattr(self, name)
        running.end(mishap)


def _call(method: Callable[[], object]) -> object:
    """Catches what a decorator hides from `expansion.describe`: a body that has not started."""
    if isinstance(result := method(), types.GeneratorType | types.CoroutineType | types.AsyncGeneratorType):
        raise settings.UsageError(f"it returned a {type(result).__name__} that nothing runs: remove yield or async.")
    return result


def _seed_class_set_up(cls: type[TestCase]) -> None:
    """Makes what `setUpClass` draws independent of the cases that ran before it."""
    set_up = getattr(cls.setUpClass, "__func__", None)
    if set_up is None or set_up is absltest.TestCase.setUpClass.__func__ or hasattr(set_up, "is_seeded"):  # type: ignore[attr-defined]
        return

    @functools.wraps(set_up)
    def seeded(running_class: type) -> None:
        torch_state.seed_all(settings.seed_for(running_class.__name__))
        set_up(running_class)

    seeded.is_seeded = True  # type: ignore[attr-defined]
    cls.setUpClass = classmethod(seeded)  # type: ignore[method-assign,assignment]
