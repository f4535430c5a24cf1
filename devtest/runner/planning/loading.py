"""Imports test files and finds their cases."""

import importlib.util
import os
import sys
import unittest
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from devtest import settings
from devtest.cases import selection
from devtest.cases.case import Case
from devtest.cases.expansion import members
from devtest.cases.expansion.combinations import describe
from devtest.cases.expansion.instantiation import FAMILIES, Family, Scope
from devtest.runner.planning import styles
from devtest.runner.planning.plan import Entry, entry, is_selected
from devtest.settings import UsageError


def display_path(file: str) -> str:
    """A file's name in results: the same on every machine that runs it from the same folder."""
    return os.path.relpath(file)


def import_file(file: str) -> ModuleType:
    """Under the name that its siblings would import it by, so that it is never there twice."""
    path = Path(file).absolute()
    if not path.is_file():
        raise UsageError(f"there is no test file {file}.")
    root = Path.cwd() if path.is_relative_to(Path.cwd()) and ".." not in path.parts else path.parent
    name = ".".join(path.relative_to(root).with_suffix("").parts)
    if loaded := sys.modules.get(name):
        if getattr(loaded, "__file__", None) and path.samefile(str(loaded.__file__)):
            return loaded
        name += "_test_file"
    offer_siblings(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def offer_siblings(file: Path) -> None:
    """As under `python FILE`, a file can import its neighbours by their bare names; but they hide no package."""
    if (folder := str(file.absolute().parent)) not in sys.path:
        sys.path.append(folder)


def find_cases(modules: Sequence[ModuleType]) -> list[Entry]:
    entries: list[Entry] = []
    seen: set[type] = set()
    for module in modules:
        styles.require_no_pytest_tests(module)
        file = display_path(getattr(module, "__file__", None) or module.__name__)
        classes = [each for each in _classes(module) if each not in seen]
        seen.update(classes)
        found = [entry(file, cls.__name__, case, cls) for cls in classes for case in members.cases_of(cls)]
        entries += _through_load_tests(module, file, found)
    return entries


def _classes(module: ModuleType) -> list[type]:
    classes = [each for each in vars(module).values() if isinstance(each, type)]
    classes += [family.class_for(device) for family in families(module) for device in family.scope.present_devices()]
    unique = dict.fromkeys(cls for cls in classes if issubclass(cls, unittest.TestCase))
    return sorted((cls for cls in unique if cls is not unittest.FunctionTestCase), key=lambda cls: cls.__name__)


def families(module: ModuleType) -> list[Family]:
    return list(getattr(module, "__dict__", {}).get(FAMILIES, ()))


def count_absent(module: ModuleType) -> Counter[str]:
    """By device, the selected cases that were not made, because this machine or this Bazel rule lacks the device."""
    chosen = selection.of(settings.current())
    return Counter(
        device
        for family in families(module)
        for device in _absent_devices(family.scope)
        for case in family.cases(device)
        if is_selected(chosen, entry("", family.template.__name__ + device.upper(), case, None))
    )


def _absent_devices(scope: Scope) -> list[str]:
    if not (target := settings.current().target):
        return [device for device in scope.expected_devices() if device not in scope.present_devices()]
    is_orphan = not any(map(scope.covers, target.devices))
    # One target of the rule says so.
    return scope.offered_devices() if is_orphan and target.is_first else []


def _through_load_tests(module: ModuleType, file: str, entries: list[Entry]) -> list[Entry]:
    """unittest's protocol, by which a module adds tests (doctests, say) or drops some."""
    if not styles.has_own_load_tests(module):
        return entries
    tests = [each.handle(each.case.name) for each in entries]
    known = {id(test): each for test, each in zip(tests, entries, strict=True)}
    suite = module.load_tests(unittest.TestLoader(), unittest.TestSuite(tests), None)
    return [known.get(id(test)) or _added(file, test) for test in _flatten(suite)]


def _added(file: str, test: unittest.TestCase) -> Entry:
    cls, name = type(test), test._testMethodName
    if name != "runTest":
        return entry(file, cls.__name__, members.case_of(cls, name), test)
    return entry(file, cls.__name__, Case(test.id(), describe(cls, test.id(), getattr(cls, name)), None, {}), test)


def _flatten(suite: unittest.TestSuite | unittest.TestCase) -> Iterator[unittest.TestCase]:
    if isinstance(suite, unittest.TestCase):
        yield suite
    else:
        for each in suite:
            yield from _flatten(each)
