"""What the pytest plugin does once a session turns out to hold devtest's cases."""

import functools
import gc
import os
import sys
import unittest
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path

import pytest
from absl import flags

from devtest import replay, settings, this_process
from devtest.cases import selection
from devtest.cases.expansion import members
from devtest.cases.lifecycle import exit_guard
from devtest.cases.lifecycle import running as lifecycle
from devtest.cases.test_case import TestCase
from devtest.hardware import registry
from devtest.runner.engines.pytest import functions as pytest_functions
from devtest.runner.gpus import leasing
from devtest.runner.output import junit
from devtest.runner.planning import loading
from devtest.runner.planning import plan as planning
from devtest.runner.planning.plan import Entry
from devtest.runner.pytest_plugin import NOTES, WRITTEN_NAMES

ENTRY = pytest.StashKey[Entry]()
RUNNER = "devtest-runner"
"""The name of the plugin by which devtest's own runner drives pytest. That one chooses the cases itself."""


def begin(session: pytest.Session, items: list[pytest.Item]) -> None:
    config = session.config
    is_driven = config.pluginmanager.has_plugin(RUNNER)
    try:
        entries = [(item, _entry(item)) for item in items]
        items[:] = [item for item, each in entries if each or not isinstance(item, pytest.Function)]
        ours = [each for _, each in entries if each and _is_ours(each)]
        for item, each in entries:
            if each:
                item.stash[ENTRY] = each
        for each in ours:
            _prepare(each)
        if not is_driven:
            _parse_absl_flags(config.getoption("test_arg"))
            unusable = _select(config, items, ours)
            config.stash[NOTES] = planning.absence_notes(count_absent(config) + unusable)
    except settings.UsageError as error:
        raise pytest.UsageError(str(error)) from None
    getattr(config, "workeroutput", {})["devtest_notes"] = config.stash.get(NOTES, [])
    if not this_process.is_supervised:
        this_process.crash_log = os.dup(2)  # The real one: pytest captures 2 while a case runs.
    # Otherwise every full collection, and pytest makes several at exit, looks through all of torch.
    gc.freeze()
    config.pluginmanager.register(_Hooks(is_driven))


def count_absent(config: pytest.Config) -> Counter[str]:
    modules = [module for module in list(sys.modules.values()) if loading.families(module)]
    return sum(map(loading.count_absent, modules), config.stash.get(pytest_functions.ABSENT, Counter()))


def _entry(item: pytest.Item) -> Entry | None:
    if not isinstance(item, pytest.Function):
        return None
    if item.cls and issubclass(item.cls, unittest.TestCase):
        return planning.entry(_display_path(item.path), item.cls.__name__, members.case_of(item.cls, item.name), item)
    group = ".".join(each.name for each in item.listchain() if isinstance(each, pytest.Class))
    case = pytest_functions.case_of(item)
    return case and planning.entry(_display_path(item.path), group, case, item, item.name)


@functools.cache
def _display_path(path: Path) -> str:
    return loading.display_path(str(path))


def _is_unittest(each: Entry) -> bool:
    return bool(each.handle.cls) and issubclass(each.handle.cls, unittest.TestCase)


def _is_ours(each: Entry) -> bool:
    if _is_unittest(each):
        return issubclass(each.handle.cls, TestCase)
    return pytest_functions.is_ours(each.case) or bool(settings.current().target)


def _prepare(each: Entry) -> None:
    item, case = each.handle, each.case
    words = [case.home, *["slow"] * case.test.marks.slow]
    words += [requirement.fact for requirement in case.requirements if not requirement.negated]
    words += ["gpu"] * (case.home == "cuda" or "gpus" in words)
    item.own_markers += _marks(item.config, tuple(words))
    item.user_properties += [*junit.properties_of(each.id).items(), ("file", each.id.file), ("case", str(each.id))]
    if not _is_unittest(each):
        pytest_functions.adopt(item, case, str(each.id))


@functools.cache
def _marks(config: pytest.Config, words: tuple[str, ...]) -> list[pytest.Mark]:
    for word in words:
        config.addinivalue_line("markers", f"{word}: set by devtest")
    return [getattr(pytest.mark, word).mark for word in dict.fromkeys(words)]


def _parse_absl_flags(arguments: Sequence[str]) -> None:
    try:
        if arguments or not flags.FLAGS.is_parsed():
            flags.FLAGS(["pytest", *arguments])
    except flags.Error as error:
        raise settings.UsageError(f"{error}. Pass an absl flag as --test_arg=--NAME=VALUE.") from None
    flags.FLAGS["test_random_seed"].value = settings.current().seed


def _select(config: pytest.Config, items: list[pytest.Item], ours: Sequence[Entry]) -> Counter[str]:
    """Returns, by device, how many selected cases the machine cannot run."""
    chosen = selection.of(settings.current())
    chosen.require_asked_devices()
    selected, unusable = planning.on_usable_devices([each for each in ours if planning.is_selected(chosen, each)])
    dropped = {each.handle for each in ours}.difference(each.handle for each in selected)
    kept = [item for item in items if item not in dropped]
    if asked := config.stash.get(WRITTEN_NAMES, None):
        wanted = set()
        for path, names in asked:
            matches = [item for item in items if item.path.resolve().is_relative_to(path) and _goes_by(item, names)]
            if names and not matches:
                raise settings.UsageError(f"not found: {'::'.join([str(path), *names])}")
            wanted.update(matches)
        kept = [item for item in kept if item in wanted]
    if len(kept) < len(items):
        config.hook.pytest_deselected(items=list(set(items).difference(kept)))
        items[:] = kept
    return unusable


def _goes_by(item: pytest.Item, names: list[str]) -> bool:
    """Whether each of `names` is that part of the item's id, as it was generated or as it is written."""
    generated = item.nodeid.split("::")[1:]
    written = item.stash[ENTRY].id.source.split(".") if ENTRY in item.stash else generated
    parts = list(zip(generated, [*generated[: -len(written)], *written], strict=False))
    return len(names) <= len(parts) and all(name in part for name, part in zip(names, parts, strict=False))


class _Hooks:
    def __init__(self, is_driven: bool) -> None:
        self._is_driven = is_driven
        self._release: Callable[[], None] | None = None
        self._remove_guard = None if this_process.is_supervised else exit_guard.install(this_process.crash_log)

    @pytest.fixture(name=pytest_functions.FIXTURE)
    def lifecycle(self, request: pytest.FixtureRequest) -> Iterator[None]:
        each = request.node.stash[ENTRY]
        yield from pytest_functions.running(request.node, each.case, str(each.id))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        # Not at collection: xdist starts no worker until all have collected, so those with slots would never end.
        each = item.stash.get(ENTRY, None)
        if each and each.id.device == "cuda" and not (self._release or self._is_driven or each.case.skip_reason()):
            cases = [other.stash[ENTRY].case for other in item.session.items if ENTRY in other.stash]
            self._release = leasing.lease_for_cases(cases, this_process.crash_log)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.when == "teardown" and not self._is_driven:
            item.user_properties += this_process.take_properties().items()
        report = yield
        if not call.excinfo or not (each := item.stash.get(ENTRY, None)):
            return report
        error = call.excinfo.value
        if not _is_unittest(each):
            item.stash[pytest_functions.MISHAP] = error
            if (
                each.case.expects_failure
                and hasattr(report, "wasxfail")
                and not lifecycle.could_be_expected(each.case, error)
            ):
                report.outcome = "failed"
                del report.wasxfail
        if report.failed and not self._is_driven:
            command = replay.command()
            item.user_properties.append(("replay", command))
            report.sections.append(("replay", command))
        if not self._is_driven and registry.is_broken_after(each.id.device):
            item.session.shouldfail = f"{each.id} has broken its device, so no later case could be trusted"
        return report

    def pytest_sessionfinish(self) -> None:
        for undo in filter(None, (self._release, self._remove_guard)):
            undo()
