"""The base class of devtest's tests."""

import functools
import inspect
import os
import sys
import unittest
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from absl import flags
from absl.testing import absltest

from devtest import settings, this_process
from devtest.cases import lost_tests, parameter_values
from devtest.cases.assertions import TensorAssertions
from devtest.cases.case import Case
from devtest.cases.expansion import members
from devtest.cases.lifecycle import endings, exit_guard, own_process, seeding
from devtest.cases.lifecycle.running import Running, could_be_expected, tolerance_of
from devtest.cases.marks import class_marks
from devtest.hardware import registry
from devtest.request import Request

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

    Args:
        methodName: The case to run. A runner passes it.
    """

    device_type = "cpu"
    cudnn_version = _OfClass(lambda cls: _cuda_fact(cls, "cudnn"))
    no_cudnn = _OfClass(lambda cls: not _cuda_fact(cls, "cudnn"))
    no_magma = _OfClass(lambda cls: not _cuda_fact(cls, "magma"))

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        members.expand_absl_tests(cls)
        _seed_class_set_up(cls)
        if cls.__module__ == "__main__":
            exit_guard.require_a_run(getattr(sys.modules["__main__"], "__file__", None))

    def __init__(self, methodName: str = "runTest") -> None:
        case = members.generated_cases(type(self)).get(methodName)
        if case and not hasattr(self, methodName):
            members.publish(type(self), case)
        super().__init__(methodName)

    @classmethod
    def has_cudnn(cls) -> bool:
        """Whether this class's device is CUDA and has cuDNN."""
        return not cls.no_cudnn

    @classmethod
    def get_primary_device(cls) -> str:
        """The first device of this class's kind, such as "cuda:0"."""
        return cls.get_all_devices()[0]

    @classmethod
    def get_all_devices(cls) -> list[str]:
        """Every device of this class's kind."""
        return list(registry.backends()[cls.device_type].devices())

    def _run_as_devtest_case(self, case: Case) -> None:
        """For runners, which may know more of the case than its class does, such as the device that it goes to."""
        self.__case = case

    # unittest's own steps. Hooking these, and not setUp, leaves nothing for a subclass to forget; and the
    # names with two underscores cannot clash with its own.

    def run(self, result: unittest.TestResult | None = None) -> unittest.TestResult | None:
        if this_process.runner.name == "other" and isinstance(result, unittest.TestResult):
            # unittest has no other place where devtest could report them.
            for lost in _take_lost_tests(type(self)):
                _LostTest(lost).run(result)
        case = self.__case
        if own_process.is_needed(case) and not (case.skip_reason() or case.test.mistake):
            return self.__run_in_own_process(result or self.defaultTestResult())
        if case.expects_failure:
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
        if (for_class := class_marks(type(self))).late_skips:
            # The test's own are its decorators' to raise.
            for_class.raise_if_skipped(case.device, (self,), case.all_arguments())
        if not flags.FLAGS.is_parsed():
            # Under unittest nothing parses them, and create_tempdir reads one.
            flags.FLAGS.mark_as_parsed()
        self.__mishap: BaseException | None = None
        running = Running(case, f"{type(self).__name__}.{case.name}")
        self.addCleanup(self.__leave, running, set(vars(self)))
        try:
            super()._callSetUp()  # type: ignore[misc]
        except BaseException as error:
            self.__mishap = error
            raise

    def _callTestMethod(self, method: Callable[[], object]) -> None:
        outcome: Any = self._outcome
        # Only now, so that an override also beats what setUp assigns.
        self.precision, self.rel_tol = tolerance_of(self.__case, self.precision, self.rel_tol)
        try:
            super()._callTestMethod(endings.checking_result(method))  # type: ignore[misc]
        except BaseException as raised:
            # A subtest records an expected failure itself, and then raises only to stop the test.
            error = self.__mishap = outcome.expectedFailure[1] if outcome.expectedFailure else raised
            if this_process.runner.name == "other" and (values := parameter_values.numbered_values(self.__case)[0]):
                error.add_note(f"Parameters: {values}")
            if outcome.expecting_failure and not could_be_expected(self.__case, error):
                outcome.expecting_failure, outcome.expectedFailure = False, None
                raise error from error.__cause__
            raise
        if not outcome.success:
            self.__mishap = AssertionError("a subtest did not pass")

    def __run_in_own_process(self, result: unittest.TestResult) -> unittest.TestResult:
        """Under unittest. The other runners do so without starting the case here."""
        file = inspect.getfile(type(self))
        name = parameter_values.identify(os.path.relpath(file), type(self).__name__, self.__case)
        result.startTest(self)
        outcome = own_process.run(Request((file,), settings.current()), name, self.__case)
        try:
            own_process.raise_as(outcome)
        except unittest.SkipTest:
            result.addSkip(self, outcome.message)
        except AssertionError:
            add = result.addFailure if outcome.status.is_bad else result.addExpectedFailure
            add(self, sys.exc_info())
        else:
            result.addSuccess(self)
        result.stopTest(self)
        return result

    def __leave(self, running: Running, attributes: set[str]) -> None:
        mishap, self.__mishap = self.__mishap, None
        if self.__case.home != "cpu":
            # What setUp stored on the instance is no leak.
            for name in vars(self).keys() - attributes:
                delattr(self, name)
        running.end(mishap)


class _LostTest(unittest.FunctionTestCase):
    def __init__(self, case: Case) -> None:
        def fail() -> None:
            raise settings.UsageError(case.test.mistake)

        fail.__name__ = case.name
        super().__init__(fail)


_accounted_modules: set[str] = set()


def _take_lost_tests(cls: type) -> list[Case]:
    """Those of the module that a loader found `cls` in, once."""
    name = cls.__module__
    if name in _accounted_modules or getattr(sys.modules.get(name), cls.__name__, None) is not cls:
        return []
    _accounted_modules.add(name)
    return lost_tests.find(sys.modules[name])


def _seed_class_set_up(cls: type[TestCase]) -> None:
    """Makes what `setUpClass` draws independent of the cases that ran before it."""
    set_up = getattr(cls.setUpClass, "__func__", None)
    if set_up is None or set_up is absltest.TestCase.setUpClass.__func__ or hasattr(set_up, "is_seeded"):  # type: ignore[attr-defined]
        return

    @functools.wraps(set_up)
    def seeded(running_class: type) -> None:
        seeding.seed_all(settings.seed_for(running_class.__name__))
        with exit_guard.guarding():
            set_up(running_class)

    seeded.is_seeded = True  # type: ignore[attr-defined]
    cls.setUpClass = classmethod(seeded)  # type: ignore[method-assign,assignment]
