"""Finds the unittest cases of an imported test file, and counts those that this machine does not get."""

import os
import unittest
from collections import Counter
from collections.abc import Iterator, Sequence
from types import ModuleType

from devtest import settings
from devtest.cases import lost_tests, parameter_values, selection
from devtest.cases.case import Case
from devtest.cases.compat import pytorch_constants
from devtest.cases.expansion import members
from devtest.cases.expansion.combinations import describe
from devtest.cases.expansion.instantiation import Scope
from devtest.runner.planning import plan
from devtest.runner.planning.entries import Entry


def entry(file: str, group: str, case: Case, handle: object) -> Entry:
    """`file` is relative, so that a case has one name on every machine that runs it from the same folder."""
    return Entry(parameter_values.identify(file, group, case), case, handle)


def find_cases(modules: Sequence[ModuleType]) -> list[Entry]:
    entries: list[Entry] = []
    seen: set[type] = set()
    for module in modules:
        file = os.path.relpath(getattr(module, "__file__", None) or module.__name__)
        classes = [each for each in _classes(module) if each not in seen]
        seen.update(classes)
        found = [entry(file, cls.__name__, case, cls) for cls in classes for case in members.cases_of(cls)]
        entries += _through_load_tests(module, file, found)
        entries += [entry(file, "", case, unittest.TestCase) for case in lost_tests.find(module)]
    return entries


def _classes(module: ModuleType) -> list[type]:
    classes = [each for each in vars(module).values() if isinstance(each, type)]
    classes += [each.class_for(device) for each in members.families(module) for device in each.scope.present_devices()]
    unique = dict.fromkeys(cls for cls in classes if issubclass(cls, unittest.TestCase))
    return sorted((cls for cls in unique if cls is not unittest.FunctionTestCase), key=lambda cls: cls.__name__)


def count_absent(module: ModuleType) -> Counter[str]:
    """By device, the selected cases that were not made, because this machine or this Bazel rule lacks the device."""
    chosen = selection.of(settings.current())
    return Counter(
        device
        for family in members.families(module)
        for device in _absent_devices(family.scope)
        for case in family.cases(device)
        if plan.is_selected(chosen, Entry(case.named("", family.template.__name__ + device.upper()), case, None))
    )


def _absent_devices(scope: Scope) -> list[str]:
    if not (target := settings.current().target):
        return [device for device in scope.expected_devices() if device not in scope.present_devices()]
    is_orphan = not any(map(scope.covers, target.devices))
    # One target of the rule says so.
    return scope.offered_devices() if is_orphan and target.is_first else []


def has_own_load_tests(module: ModuleType) -> bool:
    return getattr(module, "load_tests", pytorch_constants.load_tests) is not pytorch_constants.load_tests


def _through_load_tests(module: ModuleType, file: str, entries: list[Entry]) -> list[Entry]:
    """unittest's protocol, by which a module adds tests (doctests, say) or drops some."""
    if not has_own_load_tests(module):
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
