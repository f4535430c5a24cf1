"""Runs pytest-style files under devtest's runner, which still chooses, shards, records and judges their cases."""

import functools
import os
import traceback
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from devtest.cases.case import Case
from devtest.cases.expansion.combinations import describe
from devtest.request import Request
from devtest.results import UNEXPECTED_PASS, CaseId, Result, Status
from devtest.runner.engines.pytest import items, session
from devtest.runner.engines.recorder import Recorder, needs_engine
from devtest.runner.output import console
from devtest.runner.planning import discovery, loading
from devtest.runner.planning.entries import Entry
from devtest.runner.process.journal import Ended
from devtest.settings import UsageError

# devtest does the logging and catches crashes; the sandbox keeps no cache. `no:devtest` is the entry point's copy.
_ARGUMENTS = "-qq --no-summary --capture=no --tb=short --import-mode=importlib --rootdir=. -o verbosity_assertions=1"
_PLUGINS = ["no:cacheprovider", "no:faulthandler", "no:devtest", "devtest.runner.pytest_plugin"]
# Those of a pytest session that change how its cases run, for a case that has a process of its own.
_KEPT_OPTIONS = {
    "--import-mode": "importmode",
    "--pythonwarnings": "pythonwarnings",
    "--override-ini": "override_ini",
    "--config-file": "inifilename",
}


def run(request: Request, parse_flags: Callable[[], None], recorder: Recorder) -> None:
    for file in request.files:
        loading.offer_siblings(Path(file))
    arguments = [*request.files, *_ARGUMENTS.split(), *(f"-p{name}" for name in _PLUGINS)]
    if request.pytest_options:
        for flag, name in _KEPT_OPTIONS.items():
            values = request.pytest_options.get(name) or []
            arguments += [f"{flag}={each}" for each in (values if isinstance(values, list) else [values])]
    if request.settings.post_mortem:
        arguments.append("--pdb")
    driver = _Driver(request, parse_flags, recorder)
    code = pytest.main(arguments, plugins=[driver])
    if driver.error:
        raise driver.error
    if driver.refusals or not driver.has_planned:
        raise UsageError("\n".join(driver.refusals) or f"pytest stopped with {code!r}: see above.")
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED) and not driver.has_failure:
        recorder.record(Result(CaseId(request.files[0], "", "pytest"), Status.ERROR, message=f"it ended with {code!r}"))


class _Driver:
    __name__ = "devtest-runner"

    def __init__(self, request: Request, parse_flags: Callable[[], None], recorder: Recorder) -> None:
        self._request, self._parse_flags, self._recorder = request, parse_flags, recorder
        self._reports: list[pytest.TestReport] = []
        self._skipped_files: list[pytest.CollectReport] = []
        self._general_options: set[str] = set()
        self._running: Entry | None = None
        self.refusals: list[str] = []
        self.error: BaseException | None = None
        self.has_planned = self.has_failure = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        self._general_options = set(vars(early_config.known_args_namespace))

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, int, int]:
        """A case from a pytest session keeps the options that its conftest files added."""
        for name, value in (self._request.pytest_options or {}).items():
            if name not in self._general_options and hasattr(config.option, name):
                setattr(config.option, name, value)
        if self._request.rank:
            config.option.markexpr, config.option.keyword, config.option.deselect = "", "", None
        return (yield)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        console.log(f"devtest: pytest's own options or plugins have left out {len(items)} cases.")

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        # A project's addopts may ask xdist for workers, which this loop would not feed.
        if distributing := config.pluginmanager.get_plugin("dsession"):
            config.pluginmanager.unregister(distributing)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        is_module = report.passed and type(collector) is pytest.Module and not self._request.rank
        if is_module and discovery.has_own_load_tests(collector.obj):  # type: ignore[attr-defined]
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
        try:
            if not self.refusals:
                self._run_all(session)
        except UsageError as error:
            self.refusals += [*(f"{each.nodeid}: {_skip_reason(each)}" for each in self._skipped_files), str(error)]
        except (Exception, SystemExit) as error:
            self.error = error  # pytest would report it as its own.
        return True

    def _run_all(self, running: pytest.Session) -> None:
        self._parse_flags()
        for batch in self._recorder.batches(list(map(_entry, running.items)), session.count_absent(running.config)):
            following = iter([each.handle for each in batch if needs_engine(each)][1:])
            for each in batch:
                if not self._recorder.end and not self._recorder.settle(each):
                    self._run(each, next(following, None))
        self.has_planned = True
        for report in self._skipped_files:
            file = CaseId(report.nodeid, "", report.nodeid)
            self._recorder.record(Result(file, Status.SKIPPED, 0, _skip_reason(report)))

    def _run(self, each: Entry, following: pytest.Item | None) -> None:
        item = each.handle
        item.stash[items.ENTRY], self._running = each, each
        self._reports.clear()
        if self._request.rank and items.is_unittest(item) and not item.get_closest_marker("xfail"):
            item.addError, item.addFailure = (
                functools.partial(self._noticing, add) for add in (item.addError, item.addFailure)
            )
        self._recorder.start(each)
        try:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        except (pytest.exit.Exception, KeyboardInterrupt) as stop:
            self.has_failure = True
            how = f"it called pytest.exit({stop.msg!r})" if hasattr(stop, "msg") else "it was interrupted by SIGINT"
            has_failed = any(report.failed for report in self._reports)
            result = _result(each.id, self._reports) if has_failed else Result(each.id, Status.ERROR, message=how)
            self._recorder.finish(each, result)
            # Its fixtures are left half way. With a debugger, that is the user quitting.
            self._recorder.end = Ended(wants_successor=not self._request.settings.post_mortem, is_crash=True)
        else:
            self._recorder.finish(each, _result(each.id, self._reports))

    def _noticing(self, add: Callable[[object, Any], None], test: object, raised: Any) -> None:
        """pytest makes a TestCase's report only after its tearDown."""
        if self._running and isinstance(error := raised[1], Exception):
            message = f"{type(error).__name__}: {error}".partition("\n")[0]
            details = "".join(traceback.format_exception(error))
            self._recorder.notice_failure(Result(self._running.id, Status.FAILED, 0, message, details))
        add(test, raised)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)
        self.has_failure |= report.failed
        if report.failed and self._running:
            self._recorder.notice_failure(_result(self._running.id, self._reports))

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str]:
        return "", "", ""


def _entry(item: pytest.Item) -> Entry:
    if known := item.stash.get(items.ENTRY, None):
        return known
    # Another plugin's kind of test, such as a doctest.
    case = Case(item.name, describe(None, item.name, item.runtest), None, {})
    return discovery.entry(os.path.relpath(item.path), "", case, item)


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    return report.longrepr[2].removeprefix("Skipped: ") if isinstance(report.longrepr, tuple) else report.longreprtext


def _message(report: pytest.TestReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    message = (crash.message if crash else report.longreprtext).strip().partition("\n")[0]
    return (
        UNEXPECTED_PASS
        if message.removeprefix("Failed: ").startswith(("[XPASS(strict)]", "Unexpected success"))
        else message
    )


def _result(case: CaseId, reports: Sequence[pytest.TestReport]) -> Result:
    """One result from the reports of a case's set-up, call, subtests and tear-down, and of any earlier attempts."""
    retried = [report for report in reports if str(report.outcome) == "rerun"]
    result = _last_attempt(case, [report for report in reports if str(report.outcome) != "rerun"])
    own = {name: str(value) for report in reports[-1:] for name, value in report.user_properties}
    attempts = tuple((_message(report), report.longreprtext) for report in retried)
    return result._replace(failed_attempts=attempts, properties=own)


def _last_attempt(case: CaseId, reports: Sequence[pytest.TestReport]) -> Result:
    own = [report for report in reports if not hasattr(report, "context")]
    seconds = sum(report.duration for report in own)
    if failed := [report for report in reports if report.failed]:
        status = Status.FAILED if failed[0].when == "call" else Status.ERROR
        return Result(case, status, seconds, _message(failed[0]), "\n".join(report.longreprtext for report in failed))
    for report in own:
        if report.skipped and hasattr(report, "wasxfail") and report.when == "call":
            return Result(case, Status.EXPECTED_FAILURE, seconds, report.wasxfail)
        if report.skipped:
            return Result(case, Status.SKIPPED, seconds, getattr(report, "wasxfail", "") or _skip_reason(report))
    if not any(report.when == "call" for report in reports):
        return Result(case, Status.ERROR, seconds, "pytest did not call it")
    return Result(case, Status.PASSED, seconds)
