"""Runs pytest-style files under devtest's runner, which still chooses, shards, records and judges their cases."""

from collections.abc import Callable, Generator, Sequence
from pathlib import Path

import pytest

from devtest.cases.case import Case
from devtest.cases.expansion.combinations import describe
from devtest.runner import pytest_plugin
from devtest.runner.engines.pytest import session as pytest_session
from devtest.runner.engines.recorder import Recorder
from devtest.runner.planning import loading, styles
from devtest.runner.planning import plan as planning
from devtest.runner.planning.plan import Entry
from devtest.runner.process.journal import CaseId, Result, Status
from devtest.settings import UsageError

# devtest does the logging and catches crashes; the sandbox keeps no cache. `no:devtest` is the entry point's copy.
_ARGUMENTS = "-qq --no-summary --capture=no --tb=short --import-mode=importlib --rootdir=. -o verbosity_assertions=1"
_PLUGINS = ["no:cacheprovider", "no:faulthandler", "no:devtest", pytest_plugin.__name__]


def run(files: Sequence[str], parse_flags: Callable[[], None], recorder: Recorder) -> None:
    for file in files:
        loading.offer_siblings(Path(file))
    driver = _Driver(parse_flags, recorder)
    code = pytest.main([*files, *_ARGUMENTS.split(), *(f"-p{name}" for name in _PLUGINS)], plugins=[driver])
    if driver.refusals or not driver.has_planned:
        raise UsageError("\n".join(driver.refusals) or f"pytest stopped with {code!r}: see above.")
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED) and not driver.has_failure:
        recorder.record(Result(CaseId(files[0], "", "pytest"), Status.ERROR, message=f"it ended with {code!r}"))


class _Driver:
    __name__ = pytest_session.RUNNER

    def __init__(self, parse_flags: Callable[[], None], recorder: Recorder) -> None:
        self._parse_flags, self._recorder = parse_flags, recorder
        self._reports: list[pytest.TestReport] = []
        self._skipped_files: list[pytest.CollectReport] = []
        self.refusals: list[str] = []
        self.has_planned = self.has_failure = False

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        # A project's addopts may ask xdist for workers, which this loop would not feed.
        if session := config.pluginmanager.get_plugin("dsession"):
            config.pluginmanager.unregister(session)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.passed and type(collector) is pytest.Module and styles.has_own_load_tests(collector.obj):
            self.refusals.append(
                f"{collector.nodeid} defines load_tests, which pytest would ignore: run it apart from pytest-style "
                "tests, and do not import pytest in it."
            )
        return report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.refusals.append(report.longreprtext)
        elif report.skipped:
            self._skipped_files.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if self.refusals:
            return True
        try:
            self._parse_flags()
            entries = self._recorder.plan(list(map(_entry, session.items)), pytest_session.count_absent(session.config))
        except UsageError as error:
            self.refusals += [
                *(f"{report.nodeid}: {_skip_reason(report)}" for report in self._skipped_files),
                str(error),
            ]
            return True
        self.has_planned = True
        for report in self._skipped_files:
            self._recorder.record(
                Result(CaseId(report.nodeid, "", report.nodeid), Status.SKIPPED, 0, _skip_reason(report))
            )
        for each, following in zip(entries, [*entries[1:], None], strict=False):
            if not self._recorder.may_run(each):
                break
            self._reports.clear()
            self._recorder.start(each)
            session.config.hook.pytest_runtest_protocol(item=each.handle, nextitem=following and following.handle)
            self._recorder.finish(each, _result(each.id, self._reports))
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)
        self.has_failure |= report.failed

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str]:
        return "", "", ""


def _entry(item: pytest.Item) -> Entry:
    if known := item.stash.get(pytest_session.ENTRY, None):
        return known
    # Another plugin's kind of test, such as a doctest.
    case = Case(item.name, describe(None, item.name, item.runtest), None, {})
    return planning.entry(loading.display_path(str(item.path)), "", case, item)


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    return report.longrepr[2].removeprefix("Skipped: ") if isinstance(report.longrepr, tuple) else report.longreprtext


def _result(case: CaseId, reports: Sequence[pytest.TestReport]) -> Result:
    """One result from the reports of a case's set-up, call, subtests and tear-down."""
    own = [report for report in reports if not hasattr(report, "context")]
    seconds = sum(report.duration for report in own)
    if failed := [report for report in reports if report.failed]:
        crash = getattr(failed[0].longrepr, "reprcrash", None)
        message = (crash.message if crash else failed[0].longreprtext).strip().partition("\n")[0]
        status = Status.FAILED if failed[0].when == "call" else Status.ERROR
        return Result(case, status, seconds, message, "\n".join(report.longreprtext for report in failed))
    for report in own:
        if report.skipped and hasattr(report, "wasxfail") and report.when == "call":
            return Result(case, Status.EXPECTED_FAILURE, seconds, report.wasxfail)
        if report.skipped:
            return Result(case, Status.SKIPPED, seconds, getattr(report, "wasxfail", "") or _skip_reason(report))
    if not any(report.when == "call" for report in reports):
        return Result(case, Status.ERROR, seconds, "pytest did not call it")
    return Result(case, Status.PASSED, seconds)
