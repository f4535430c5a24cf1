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

from devtest.runner.engines.recorder import Recorder
from devtest.runner.planning.plan import Entry
from devtest.runner.process.journal import CaseId, Result, Status

__unittest = True


class _Outcome(unittest.TestResult):
    """Of one case or fixture."""

    def __init__(self) -> None:
        super().__init__()
        self._has_passed = False
        self._message = ""

    def addSuccess(self, test: unittest.TestCase) -> None:
        self._has_passed = True

    def addSubTest(self, test: unittest.TestCase, subtest: unittest.TestCase, err: Any) -> None:
        super().addSubTest(test, subtest, err)
        self._has_passed |= err is None

    def _exc_info_to_string(self, err: Any, test: unittest.TestCase) -> str:
        self._message = self._message or f"{err[0].__name__}: {str(err[1]).strip()}".partition("\n")[0]
        return str(super()._exc_info_to_string(err, test))  # type: ignore[misc]

    def result(self, test: object, case: CaseId, seconds: float) -> Result:
        if self.errors or self.failures:
            # Each subtest's failure goes under its own parameters.
            details = "\n".join(
                text if part is test else f"{part}\n{text}" for part, text in self.errors + self.failures
            )
            return Result(case, Status.ERROR if self.errors else Status.FAILED, seconds, self._message, details)
        if self.unexpectedSuccesses:
            return Result(case, Status.FAILED, seconds, "it passed, but is marked as an expected failure")
        if self.expectedFailures:
            return Result(case, Status.EXPECTED_FAILURE, seconds, self._message)
        if self.skipped and (not self._has_passed or self.skipped[-1][0] is test):
            return Result(case, Status.SKIPPED, seconds, self.skipped[-1][1])
        if not self._has_passed:
            return Result(case, Status.ERROR, seconds, "its run() reported no outcome")
        return Result(case, Status.PASSED, seconds)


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
    if all(each.case.skip_reason() for each in group):
        _run_cases(group, recorder)
        return
    recorder.start_fixture([each.id for each in group])
    after = CaseId(group[0].id.file, group[0].id.group if kind == "Class" else "", f"tearDown{kind}")
    if failure := _call(getattr(owner, f"setUp{kind}", None), after):
        for each in group:
            if reason := each.case.skip_reason():
                recorder.record(Result(each.id, Status.SKIPPED, message=reason))
            else:
                recorder.finish(each, failure._replace(case=each.id, message=f"in setUp{kind}: {failure.message}"))
        steps = [clean_up]
    else:
        body()
        steps = [getattr(owner, f"tearDown{kind}", lambda: None), clean_up]
    for step in steps:
        recorder.start_fixture([after])
        if (failure := _call(step, after)) and failure.status.is_bad:
            recorder.record(failure)


def _call(fixture: Callable[[], None] | None, case: CaseId) -> Result | None:
    if not fixture:
        return None
    outcome, test = _Outcome(), unittest.FunctionTestCase(fixture)
    test.run(outcome)
    result = outcome.result(test, case, 0)
    return None if result.status is Status.PASSED else result


def _run_cases(group: list[Entry], recorder: Recorder) -> None:
    for each in group:
        if not recorder.may_run(each):
            return
        if reason := each.case.skip_reason():
            recorder.record(Result(each.id, Status.SKIPPED, message=reason))
        elif mistake := each.case.test.mistake:
            recorder.record(Result(each.id, Status.ERROR, message=mistake))
        else:
            recorder.start(each)
            recorder.finish(each, _run_case(each))


def _run_case(each: Entry) -> Result:
    outcome, start = _Outcome(), time.perf_counter()
    test = each.handle(each.case.name) if isinstance(each.handle, type) else each.handle
    test.run(outcome)
    result = outcome.result(test, each.id, time.perf_counter() - start)
    recorded: dict[str, object] = getattr(test, "get_recorded_properties", dict)()
    return result._replace(properties={name: str(value) for name, value in recorded.items()}) if recorded else result
