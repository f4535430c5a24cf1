"""What the pytest plugin does around each of devtest's cases."""

import contextlib
import dataclasses
import functools
import inspect
import os
from collections.abc import Generator, Iterator

import pytest

from devtest import replay, settings, this_process
from devtest.cases import source, tracebacks
from devtest.cases.lifecycle import endings, exit_guard, own_process
from devtest.cases.lifecycle.running import Running, could_be_expected
from devtest.cases.test_case import TestCase
from devtest.hardware import registry
from devtest.request import Request
from devtest.results import Result, Status
from devtest.runner.engines.pytest import functions, items
from devtest.runner.engines.pytest.items import ENTRY, IS_OURS
from devtest.runner.engines.recorder import use_seed
from devtest.runner.planning import file_flags, gpu_leases
from devtest.runner.planning.entries import Entry

__tracebackhide__ = True

_MISHAP = pytest.StashKey[BaseException | None]()
_RESULT_OF_OWN_PROCESS = pytest.StashKey[Result]()


class Hooks:
    def __init__(self, config: pytest.Config) -> None:
        self._is_driven = bool(this_process.runner.request)
        """Whether devtest's own runner is in charge. That one leases GPUs, starts processes and reports by itself."""
        self._has_leased = self._is_driven
        self._failed_attempts: list[str] = []
        self._is_last_attempt = False
        self._session = contextlib.ExitStack()
        config.add_cleanup(self._session.close)
        if not this_process.runner.is_supervised:
            # The real one: pytest captures 2 while a case runs.
            this_process.runner = dataclasses.replace(this_process.runner, crash_log=os.dup(2))
            self._session.enter_context(exit_guard.guarding())

    @pytest.fixture(name=functions.FIXTURE)
    def lifecycle(self, request: pytest.FixtureRequest) -> Iterator[None]:
        item = request.node
        each = item.stash[ENTRY]
        functions.use_leased_devices(item, each.case)
        item.stash[_MISHAP] = None
        running = Running(each.case, str(each.id))
        yield
        if item.funcargs:
            item.funcargs.clear()  # What fixtures gave the case is no leak.
        running.end(item.stash[_MISHAP])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not (each := item.stash.get(ENTRY, None)):
            return
        if not self._is_driven:
            file_flags.show_those_of(each.id.file)
            if each.id.seed is not None:
                use_seed(each.id.seed)
        if IS_OURS not in item.stash or each.case.skip_reason():
            return
        # Not at collection: xdist starts no worker until all have collected, so those with slots would never end.
        if each.id.device == "cuda" and not self._has_leased:
            self._has_leased = True
            cases = [other.stash[ENTRY].case for other in item.session.items if IS_OURS in other.stash]
            self._session.callback(gpu_leases.lease_for_cases(cases))
        if own_process.is_needed(each.case) and not each.case.test.mistake:
            # Its fixtures belong to that process too.
            item.fixturenames, item.runtest = [], functools.partial(_run_in_own_process, each)  # type: ignore[attr-defined,method-assign]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if not (isinstance(item, pytest.Function) and IS_OURS in item.stash):
            return (yield)
        if isinstance(item.instance, TestCase):
            item.instance._run_as_devtest_case(item.stash[ENTRY].case)
            return (yield)
        if inspect.iscoroutinefunction(test := item.obj):
            return (yield)
        item.obj = functools.wraps(test)(endings.checking_result(test, _is_helper(item)))
        try:
            return (yield)
        finally:
            item.obj = test

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if not (each := item.stash.get(ENTRY, None)):
            return (yield)
        for raised in filter(None, [call.excinfo, *(getattr(item, "_excinfo", None) or ())]):
            tracebacks.end_at_user(raised.value)
            raised._traceback = None
        if call.when == "teardown" and not self._is_driven:
            item.user_properties += this_process.take_properties().items()
        report = yield
        if call.excinfo and IS_OURS in item.stash:
            self._after_exception(each, call.excinfo.value, report)
        return report

    def _after_exception(self, each: Entry, error: BaseException, report: pytest.TestReport) -> None:
        item = each.handle
        item.stash[_MISHAP] = error
        if hasattr(report, "wasxfail") and not _is_expected(each, error):
            report.outcome = "failed"
            del report.wasxfail
        if self._is_driven:
            return
        if report.failed:
            if each.id.values and (add_section := getattr(report.longrepr, "addsection", None)):
                add_section("parameters", each.id.values)
            command = replay.command()
            item.user_properties.append(("replay", command))
            report.sections.append(("replay", command))
        if registry.is_broken_after(each.id.device):
            item.session.shouldfail = f"{each.id} has broken its device, so no later case could be trusted"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """pytest's XML has no trace of an attempt that pytest-rerunfailures has retried."""
        if self._is_driven:
            return
        if str(report.outcome) == "rerun":
            self._failed_attempts.append(report.longreprtext)
        elif report.when == "call" or (report.when == "setup" and not report.passed):
            self._is_last_attempt = True
        elif report.when == "teardown" and self._is_last_attempt:
            report.user_properties += [("failed_attempt", text) for text in self._failed_attempts]
            self._failed_attempts, self._is_last_attempt = [], False


def _is_expected(each: Entry, error: BaseException) -> bool:
    if result := each.handle.stash.get(_RESULT_OF_OWN_PROCESS, None):
        return not result.status.is_bad
    return items.is_unittest(each.handle) or not each.case.expects_failure or could_be_expected(each.case, error)


def _is_helper(item: pytest.Function) -> bool:
    """A function that the file's tests call, and that pytest has taken for a test because of its name."""
    written = source.of(str(item.path))
    return not item.cls and bool(written and item.originalname in written.used)


def _run_in_own_process(each: Entry) -> None:
    item = each.handle
    plain = (str, int, float, list, type(None))
    options = {name: value for name, value in vars(item.config.option).items() if isinstance(value, plain)}
    request = Request((str(item.path),), settings.current(), pytest_options=options)
    result = item.stash[_RESULT_OF_OWN_PROCESS] = own_process.run(request, each.id, each.case)
    item.user_properties += (result.properties or {}).items()
    if result.status is Status.SKIPPED:
        pytest.skip(result.message)
    if result.status is Status.EXPECTED_FAILURE:
        pytest.xfail(result.message)
    own_process.raise_as(result)
