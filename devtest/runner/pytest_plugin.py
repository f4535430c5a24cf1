"""devtest's pytest plugin, loaded by entry point. It imports no torch, and does nothing until a test uses devtest."""

import os
import re
import sys
from pathlib import Path
from typing import Any

import pytest

from devtest import settings, this_process

_OPTIONS = [option for option in settings.OPTIONS if option.flag.startswith("test_")]
_GENERIC = re.compile(rb"(?s)\bdevtest\b.*\binstantiate_(device_type|parametrized)_tests")
_NOT_FOR_PYTEST = {"test_fail_fast", "test_case_timeout", "test_randomize_ordering_seed"}

WRITTEN_NAMES = pytest.StashKey[list[tuple[Path, list[str]]]]()
"""The command line's files, each with the names after it, where one of those may be a generic class or test."""
NOTES = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("devtest")
    for option in _OPTIONS:
        if option.flag not in _NOT_FOR_PYTEST:
            switch: dict[str, Any] = {"action": "store_const", "const": "1"} if option.is_switch else {}
            group.addoption(f"--{option.flag}", help=option.help, **switch)
    group.addoption("--test_arg", action="append", default=[], help="An absl flag of the tests: --test_arg=--size=3.")


def pytest_configure(config: pytest.Config) -> None:
    this_process.is_selection_deferred = True
    given = {option.flag: text for option in _OPTIONS if (text := config.getoption(option.flag, None))}
    if not given:
        return
    try:
        current = settings.use(settings.read(os.environ, given))
    except settings.UsageError as error:
        raise pytest.UsageError(str(error)) from None
    config.option.collectonly |= current.list_only


def _is_in_use() -> bool:
    return "devtest.cases.marks" in sys.modules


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


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Last, so that a `device` which a mark or a conftest has parametrized is left alone."""
    if _is_in_use() or lacks_device_fixture(metafunc):
        from devtest.runner.engines.pytest import functions as pytest_functions

        pytest_functions.generate(metafunc, lacks_device_fixture(metafunc))


def lacks_device_fixture(metafunc: pytest.Metafunc) -> bool:
    """Whether a test takes a `device` that nothing else gives it, in a project that uses devtest."""
    if "device" not in metafunc.fixturenames or metafunc._arg2fixturedefs.get("device"):
        return False
    return "devtest.runner.worker" in sys.modules or _is_in_use() or "devtest" in vars(metafunc.module)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    if _is_in_use() or WRITTEN_NAMES in session.config.stash:
        from devtest.runner.engines.pytest import session as pytest_session

        pytest_session.begin(session, items)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """xdist's controller collects nothing, so its workers tell it."""
    node.config.stash[NOTES] = getattr(node, "workeroutput", {}).get("devtest_notes", [])


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    for note in config.stash.get(NOTES, []):
        terminalreporter.write_line(f"devtest: {note}", yellow=True)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    _refuse_only_skips(session)
    for plugin in session.config.pluginmanager.get_plugins():
        # That is --junitxml's writer; the notes are for `devtest report`.
        if type(plugin).__name__ == "LogXML":
            for note in session.config.stash.get(NOTES, []):
                plugin.add_global_property("warning", note)


def _refuse_only_skips(session: pytest.Session) -> None:
    """As under `python FILE`, a run whose cases were all skipped is not green."""
    stats = getattr(session.config.pluginmanager.get_plugin("terminalreporter"), "stats", {})
    skipped = stats.get("skipped", [])
    has_run = any(stats.get(outcome) for outcome in ("passed", "xfailed", "xpassed"))
    is_ours = any("source" in dict(getattr(report, "user_properties", ())) for report in skipped)
    if (
        session.exitstatus == pytest.ExitCode.OK
        and is_ours
        and not has_run
        and not hasattr(session.config, "workerinput")
    ):
        session.config.stash.setdefault(NOTES, []).append("no case ran: all were skipped.")
        session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
