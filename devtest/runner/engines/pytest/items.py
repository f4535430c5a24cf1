"""Describes pytest's items as devtest's cases, and adds an item for each test that pytest would pass over."""

import copy
import functools
import os
import unittest
from pathlib import Path
from typing import Any

import pytest

from devtest import settings, this_process
from devtest.cases import lost_tests, parameter_values, source
from devtest.cases.case import Case
from devtest.cases.expansion import members
from devtest.cases.marks import NO_MARKS
from devtest.cases.test_case import TestCase
from devtest.runner.engines.pytest import functions
from devtest.runner.output import junit
from devtest.runner.planning import discovery
from devtest.runner.planning.entries import Entry

ENTRY = pytest.StashKey[Entry]()
IS_OURS = pytest.StashKey[bool]()


class LostTest(pytest.Item):
    def __init__(self, *, case: Case, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.case = case

    def runtest(self) -> None:
        pytest.fail(str(self.case.test.mistake), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def lost_in(module: pytest.Module) -> list[pytest.Item]:
    has_our_class = any(isinstance(each, type) and issubclass(each, TestCase) for each in vars(module.obj).values())
    if not (has_our_class or _is_ours(module.path)):
        return []
    lost = lost_tests.find(module.obj, module.classnamefilter)
    return [LostTest.from_parent(module, name=case.name, case=case) for case in lost]


def entry_of(item: pytest.Item) -> Entry | None:
    """None for another plugin's kind of test, and for the stand-in of a function that has no case here."""
    file = _relative(item.path)
    if isinstance(item, LostTest):
        return discovery.entry(file, "", item.case, item)
    if not isinstance(item, pytest.Function):
        return None
    case = members.case_of(item.cls, item.name) if is_unittest(item) else functions.case_of(item)
    if not case:
        return None
    if hasattr(item, "callspec"):
        case = parameter_values.with_given(case._replace(name=item.name), functions.given_by_pytest(item, case))
    group = ".".join(each.name for each in item.listchain() if isinstance(each, pytest.Class))
    each = discovery.entry(file, item.cls.__name__ if is_unittest(item) else group, case, item)
    if not settings.current().target:
        return each
    definitions = item._fixtureinfo.name2fixturedefs.values()
    return each._replace(fixtures=(*(fixture.func for named in definitions for fixture in named), *_hooks(item.config)))


@functools.cache
def _hooks(config: pytest.Config) -> list[Any]:
    """Those of the conftest files, which may pick a device for every test."""
    plugins = [each for name, each in config.pluginmanager.list_name_plugin() if name.endswith("conftest.py")]
    return [
        hook for each in plugins for name, hook in vars(each).items() if name.startswith("pytest_") and callable(hook)
    ]


_relative = functools.cache(os.path.relpath)


def is_unittest(item: pytest.Item) -> bool:
    return issubclass(getattr(item, "cls", None) or object, unittest.TestCase)


@functools.cache
def _is_ours(path: Path) -> bool:
    written = source.of(str(path))
    return bool(this_process.runner.request or (written and written.imports_devtest))


def rename(item: pytest.Item, name: str) -> None:
    """In its id, which reports show. Where that is kept depends on pytest's version."""
    assert item.parent
    model = LostTest.from_parent(item.parent, name=name, nodeid=f"{item.parent.nodeid}::{name}", case=None)
    for attribute in ("_id", "_nodeid"):
        if hasattr(model, attribute):
            setattr(item, attribute, getattr(model, attribute))


def with_seed(item: pytest.Item, seed: int) -> pytest.Item:
    """A copy of an item, to run with that seed."""
    twin = copy.copy(item)
    rename(twin, f"{item.name}[seed={seed}]")
    twin.stash, twin._report_sections = pytest.Stash(), []
    twin.user_properties, twin.own_markers = list(item.user_properties), list(item.own_markers)
    if isinstance(twin, pytest.Function):
        twin._initrequest()
    if each := item.stash.get(ENTRY, None):
        twin.stash[ENTRY] = each._replace(id=each.id._replace(seed=seed), handle=twin)
    return twin


def adopt(each: Entry) -> None:
    """Gives an item devtest's marks, properties and lifecycle, if its test or its file uses devtest."""
    item, case = each.handle, each.case
    is_our_class = is_unittest(item) and issubclass(item.cls, TestCase)
    is_declared = is_our_class or case.device or case.test.marks is not NO_MARKS
    if not (is_declared or _is_ours(item.path) or settings.current().repeat > 1):
        return
    item.stash[IS_OURS] = True
    if is_declared or case.own_device or settings.current().target:
        item.own_markers += _marks(item.config, _words(case))
    if not this_process.runner.request:
        item.user_properties += [*junit.properties_of(each.id).items(), ("file", each.id.file)]
    if isinstance(item, LostTest) or is_our_class:
        return
    if not is_unittest(item):
        functions.adopt(item, case)
    functions.add_lifecycle(item)


def _words(case: Case) -> tuple[str, ...]:
    words = [case.home, *(requirement.fact for requirement in case.requirements if not requirement.negated)]
    if case.test.marks.slow:
        words.append("slow")
    if case.home == "cuda" or "gpus" in words:
        words.append("gpu")
    return tuple(words)


@functools.cache
def _marks(config: pytest.Config, words: tuple[str, ...]) -> list[pytest.Mark]:
    for word in words:
        config.addinivalue_line("markers", f"{word}: set by devtest")
    return [getattr(pytest.mark, word).mark for word in dict.fromkeys(words)]
