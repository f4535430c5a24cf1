"""Runs unittest cases with their class and module fixtures, recording each step.

unittest.TestSuite would do the same, but could not say which fixture was running when the process died.
"""

import itertools
import sys
import time
import unittest
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from devtest import settings
from devtest.cases import tracebacks
from devtest.cases.lifecycle import endings
from devtest.cases.lifecycle.running import Running, back_to_back
from devtest.cases.test_case import TestCase
from devtest.results import UNEXPECTED_PASS, CaseId, Result, Status
from devtest.runner.engines.recorder import Recorder, needs_engine
from devtest.runner.output import console
from devtest.runner.planning.entries import Entry
from devtest.runner.process.journal import Ended

__unittest = True


class _Outcome(unittest.TestResult):
    """Of one case or fixture."""

    def __init__(self, case: CaseId, recorder: Recorder) -> None:
        super().__init__()
        self._case, self._recorder = case, recorder
        self._has_passed = False
        self._message = ""
        self.error: BaseException | None = None

    def addSuccess(self, test: unittest.TestCase) -> None:
        self._has_passed = True

    def addError(self, test: unittest.TestCase, err: Any) -> None:
        super().addError(test, err)
        self._failed(test, err[1])

    def addFailure(self, test: unittest.TestCase, err: Any) -> None:
        super().addFailure(test, err)
        self._failed(test, err[1])

    def addSubTest(self, test: unittest.TestCase, subtest: unittest.TestCase, err: Any) -> None:
        super().addSubTest(test, subtest, err)
        if err is None:
            self._has_passed = True
        else:
            self._failed(test, err[1])

    def _failed(self, test: unittest.TestCase, error: BaseException) -> None:
        self.error = error
        self._recorder.notice_failure(self.result(test, 0))
        if settings.current().post_mortem and not self._recorder.end:
            console.log(self.result(test, 0).details)
            if _debug(error):
                self._recorder.end = Ended()

    def _exc_info_to_string(self, err: Any, test: unittest.TestCase) -> str:
        self._message = self._message or f"{err[0].__name__}: {str(err[1]).strip()}".partition("\n")[0]
        tracebacks.end_at_user(err[1])
        return str(super()._exc_info_to_string(err, test))  # type: ignore[misc]

    def result(self, test: object, seconds: float) -> Result:
        case = self._case
        if self.errors or self.failures:
            # Each subtest's failure goes under its own parameters.
            parts = self.errors + self.failures
            details = "\n".join(
                f"{part}\n{text}" if hasattr(part, "params") and part is not test else text for part, text in parts
            )
            return Result(case, Status.ERROR if self.errors else Status.FAILED, seconds, self._message, details)
        if self.unexpectedSuccesses:
            return Result(case, Status.FAILED, seconds, UNEXPECTED_PASS)
        if self.expectedFailures:
            return Result(case, Status.EXPECTED_FAILURE, seconds, self._message)
        if self.skipped and (not self._has_passed or self.skipped[-1][0] is test):
            return Result(case, Status.SKIPPED, seconds, self.skipped[-1][1])
        if not self._has_passed:
            return Result(case, Status.ERROR, seconds, "its run() reported no outcome")
        return Result(case, Status.PASSED, seconds)


def _debug(error: BaseException) -> bool:
    """Returns whether the user quit."""
    import pdb

    debugger = pdb.Pdb()
    debugger.reset()
    debugger.interaction(None, error.__traceback__)
    return debugger.quitting


def run(entries: Sequence[Entry], recorder: Recorder) -> None:
    # As under unittest and pytest, cases see DeprecationWarning.
    if not sys.warnoptions:
        warnings.simplefilter("default")

    def run_class(cls: Any, group: list[Entry]) -> None:
        def clean_up() -> None:
            cls.doClassCleanups()
            if cls.tearDown_exceptions:
                raise cls.tearDown_exceptions[0][1]

        _within(cls, "Class", clean_up, group, recorder, lambda: _run_cases(group, recorder))

    def run_classes(group: list[Entry]) -> None:
        for cls, of_class in itertools.groupby(group, _class_of):
            run_class(cls, list(of_class))

    for name, of_module in itertools.groupby(entries, lambda each: _class_of(each).__module__):
        group = list(of_module)
        _within(sys.modules.get(name), "Module", unittest.doModuleCleanups, group, recorder, lambda: run_classes(group))  # noqa: B023


def _class_of(each: Entry) -> type:
    return each.handle if isinstance(each.handle, type) else type(each.handle)


def _within(
    owner: object,
    kind: str,
    clean_up: Callable[[], None],
    group: list[Entry],
    recorder: Recorder,
    body: Callable[[], None],
) -> None:
    """Calls `body` between a class's or a module's set-up and tear-down, unless none of `group` would run."""
    if recorder.end:
        return
    if not any(map(needs_engine, group)):
        _run_cases(group, recorder)
        return
    recorder.start_fixture([each.id for each in group])
    after = CaseId(group[0].id.file, group[0].id.group if kind == "Class" else "", f"tearDown{kind}")
    if failure := _call(getattr(owner, f"setUp{kind}", None), after, recorder):
        for each in group:
            if not recorder.settle(each):
                recorder.finish(each, failure._replace(case=each.id, message=f"in setUp{kind}: {failure.message}"))
        steps = [clean_up]
    else:
        body()
        steps = [getattr(owner, f"tearDown{kind}", lambda: None), clean_up]
    for step in steps:
        recorder.start_fixture([after])
        if (failure := _call(step, after, recorder)) and failure.status.is_bad:
            recorder.record(failure)


def _call(fixture: Callable[[], None] | None, case: CaseId, recorder: Recorder) -> Result | None:
    if not fixture:
        return None
    outcome, test = _Outcome(case, recorder), unittest.FunctionTestCase(fixture)
    test.run(outcome)
    result = outcome.result(test, 0)
    return None if result.status is Status.PASSED else result


def _run_cases(group: list[Entry], recorder: Recorder) -> None:
    with back_to_back():
        for each in group:
            if not recorder.end and not recorder.settle(each):
                recorder.start(each)
                recorder.finish(each, _run_case(each, recorder))


def _run_case(each: Entry, recorder: Recorder) -> Result:
    outcome, start = _Outcome(each.id, recorder), time.perf_counter()
    test = each.handle(each.case.name) if isinstance(each.handle, type) else each.handle
    if isinstance(test, TestCase):
        test._run_as_devtest_case(each.case)
        test.run(outcome)
    else:
        _run_with_lifecycle(test, each, outcome)
    result = outcome.result(test, time.perf_counter() - start)
    recorded: dict[str, object] = getattr(test, "get_recorded_properties", dict)()
    return result._replace(properties={name: str(value) for name, value in recorded.items()}) if recorded else result


def _run_with_lifecycle(test: Any, each: Entry, outcome: _Outcome) -> None:
    """Gives any other TestCase what devtest's gives itself."""
    call = type(test)._callTestMethod
    test._callTestMethod = lambda method: call(test, endings.checking_result(method))
    try:
        running = Running(each.case, str(each.id))
    except Exception:
        return outcome.addError(test, sys.exc_info())
    try:
        test.run(outcome)
    finally:
        try:
            running.end(outcome.error)
        except Exception:
            outcome.addError(test, sys.exc_info())
