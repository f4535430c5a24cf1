"""devtest's pytest plugin, loaded by entry point. It imports no torch, and does nothing until a test uses devtest.

PYTEST_DONT_REWRITE
"""

import contextlib
import os
import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

import devtest
from devtest import settings, this_process
from devtest.cases import source
from devtest.hardware import sanitizers
from devtest.result_files import JUNIT_XML, ResultFile
from devtest.results import CaseId, Result, Status
from devtest.runner.engines.pytest.stash import IS_IN_USE, NOTES, WRITTEN_NAMES

_NOT_FOR_PYTEST = {"", "test_fail_fast", "test_case_timeout", "test_randomize_ordering_seed", "xml_output_file"}
_NOT_FOR_PYTEST |= {"test_sanitizer", "test_sanitizer_tool"}
_OPTIONS = [option for option in settings.OPTIONS if option.flag not in _NOT_FOR_PYTEST]
_ASK_FOR_DEVTEST = [
    f"DEVTEST_{name}" for name in ("DEVICES", "DTYPES", "FILTER", "LAST_FAILED", "LIST", "POST_MORTEM", "REPEAT")
]
_GENERIC = re.compile(rb"(?s)\bdevtest\b.*\binstantiate_(device_type|parametrized)_tests")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("devtest")
    for option in _OPTIONS:
        action: dict[str, Any] = {"action": "store_const", "const": "1"} if option.is_switch else {"action": "append"}
        group.addoption(f"--{option.flag}", help=option.help, **action)
    group.addoption("--test_arg", action="append", default=[], help="An absl flag of the tests: --test_arg=--size=3.")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    """First, since pytest's own plugins read the options that this sets."""
    if (before := this_process.runner).request:
        config.stash[IS_IN_USE] = True
        return
    sanitizers.require_the_tool(pytest.UsageError)
    this_process.runner = this_process.Runner("pytest", on_run_tests=lambda: None)
    config.add_cleanup(lambda: setattr(this_process, "runner", before))
    given = {option.flag: text for option in _OPTIONS if (text := config.getoption(option.flag, None))}
    if not (given or any(map(os.environ.get, _ASK_FOR_DEVTEST))):
        return
    try:
        current = settings.use(settings.read(os.environ, given))
    except settings.UsageError as error:
        raise pytest.UsageError(str(error)) from None
    _start_using(config)
    config.option.collectonly |= current.list_only
    config.option.usepdb |= current.post_mortem
    if current.last_failed:
        if not hasattr(config.option, "lf"):
            raise pytest.UsageError("--test_last_failed needs pytest's cache: remove -p no:cacheprovider.")
        config.option.lf = True


def _start_using(config: pytest.Config) -> None:
    config.stash[IS_IN_USE] = True
    if (xml := getattr(config.option, "xmlpath", None)) and not hasattr(config, "workerinput"):
        # If this run is killed, an earlier one's results must not be taken for its own.
        with contextlib.suppress(settings.UsageError):
            from devtest.runner.output import junit

            file = ResultFile(os.path.expandvars(xml), JUNIT_XML, "--junitxml")
            if file.path.is_file() and not file.is_stream:
                unfinished = Result(CaseId("", "", "pytest"), Status.ERROR, message="the run did not finish")
                junit.write(file, "pytest", [unfinished], [])


def _is_in_use(config: pytest.Config, file: Path | None = None) -> bool:
    """Whether a flag asks for devtest, one of its names has been loaded, or a test file imports it."""
    if IS_IN_USE not in config.stash:
        written = file and source.of(str(file))
        if (written and written.imports_devtest) or not vars(devtest).keys().isdisjoint(dir(devtest)):
            _start_using(config)
    return IS_IN_USE in config.stash


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    """pytest would look for `FILE::Class::test` among the generated names; so it gets the file, and we filter."""
    config = session.config
    asked = [
        (Path(config.invocation_params.dir, file).resolve(), names)
        for file, *names in (arg.split("::") for arg in config.args)
    ]
    generic = {path for path, names in asked if names and path.is_file() and _GENERIC.search(path.read_bytes())}
    if generic:
        config.stash[WRITTEN_NAMES] = asked
        config.args = list(
            dict.fromkeys(
                str(path) if path in generic else arg for arg, (path, _) in zip(config.args, asked, strict=True)
            )
        )


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    if type(collector) is not pytest.Module:
        return (yield)
    with contextlib.ExitStack() as stack:
        if _is_in_use(collector.config, collector.path):
            from devtest.runner.planning import file_flags

            stack.enter_context(file_flags.importing(str(collector.path)))
        report = yield
    if report.passed and _is_in_use(collector.config):
        from devtest.runner.engines.pytest import items

        report.result += items.lost_in(collector)
    return report


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Last, so that a `device` which a mark or a conftest has parametrized is left alone."""
    if _is_in_use(metafunc.config):
        from devtest.runner.engines.pytest import functions

        functions.generate(metafunc)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if _is_in_use(config) or WRITTEN_NAMES in config.stash:
        from devtest.runner.engines.pytest import session

        session.begin(config, items)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """xdist's controller collects nothing, so its workers tell it."""
    node.config.stash[NOTES] = getattr(node, "workeroutput", {}).get("devtest_notes", [])


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    for note in config.stash.get(NOTES, []):
        terminalreporter.write_line(f"devtest: {note}", yellow=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    try:
        return (yield)
    except pytest.exit.Exception as stop:
        if stop.returncode == 0 and IS_IN_USE in session.config.stash:
            stop.returncode = pytest.ExitCode.INTERRUPTED
            session.config.stash.setdefault(NOTES, []).append("pytest.exit() ended the run before all cases had run.")
        raise


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    if session.exitstatus == pytest.ExitCode.OK and (why := _why_nothing_ran(session)):
        session.config.stash.setdefault(NOTES, []).append(f"no case ran: {why}.")
        session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
    for plugin in session.config.pluginmanager.get_plugins():
        # That is --junitxml's writer; the notes are for `devtest report`.
        if type(plugin).__name__ == "LogXML":
            for note in session.config.stash.get(NOTES, []):
                plugin.add_global_property("warning", note)


def _why_nothing_ran(session: pytest.Session) -> str | None:
    """As under `python FILE`, such a run is not green."""
    config = session.config
    if hasattr(config, "workerinput") or this_process.runner.request:
        return None
    if IS_IN_USE in config.stash and config.option.collectonly and settings.current().is_under_bazel:
        return "they were only listed"
    stats = getattr(config.pluginmanager.get_plugin("terminalreporter"), "stats", {})
    has_run = any(stats.get(outcome) for outcome in ("passed", "xfailed", "xpassed"))
    is_ours = any("source" in dict(getattr(report, "user_properties", ())) for report in stats.get("skipped", []))
    return "all were skipped" if is_ours and not has_run else None
