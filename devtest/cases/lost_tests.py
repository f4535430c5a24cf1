"""The one account of a file's tests: finds what is written as a test and would never run.

Every runner reports each as a case that fails.
"""

import ast
import inspect
import os
import sys
import unittest
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from devtest.cases import source as sources
from devtest.cases.case import Case, Test
from devtest.cases.expansion import members
from devtest.cases.marks import NO_MARKS
from devtest.cases.source import PYTEST_HOOKS, Function, Source, Statement, is_test, is_test_class

_NOT_A_TEST = "If it is no test, rename it or set its __test__ to False."
_ONLY_PYTEST = "only pytest would run it. Put it in a devtest.TestCase, or `import pytest` here and avoid unittest."


class _Lost(NamedTuple):
    name: str
    line: int | None
    cause: str
    file: str = ""
    """If it is another than the test file."""


def find(module: ModuleType, is_pytest_class: Callable[[str], bool] | None = None) -> list[Case]:
    """`is_pytest_class` is given under pytest, and says by its name whether that collects a class."""
    if not (source := sources.of(getattr(module, "__file__", None))):
        return []
    found = {each.name: each for each in _Account(module, source, is_pytest_class).lost()}
    return [_as_case(each, os.path.basename(each.file or source.file)) for each in found.values()]


def _as_case(lost: _Lost, file: str) -> Case:
    place = f"{file}:{lost.line}" if lost.line else file
    test = Test(lost.name, lambda: None, NO_MARKS, mistake=f"{place}: nothing would run {lost.name}: {lost.cause}")
    return Case(f"{lost.name}[never runs]", test, None, {})


class _Account:
    def __init__(self, module: ModuleType, source: Source, is_pytest_class: Callable[[str], bool] | None) -> None:
        self._module, self._source, self._is_pytest_class = module, source, is_pytest_class
        self._families = members.families(module)
        holders = [*self._collected(vars(module)), *(family.template for family in self._families)]
        self._running = {base for cls in holders for base in cls.__mro__}
        """The classes whose tests run, on them or on a subclass."""
        self._written = {
            cls.__qualname__: cls
            for cls in self._running
            if cls.__module__ == module.__name__ and not members.is_made_for_a_device(cls)
        }

    def _collected(self, namespace: Mapping[str, Any]) -> Iterator[type]:
        for name, value in list(namespace.items()):
            if not isinstance(value, type) or members.is_template(value):
                continue
            if self._is_pytest_class and _why_pytest_passes_over(value):
                continue
            if issubclass(value, unittest.TestCase):
                yield value
            elif self._is_pytest_class and self._is_pytest_class(name):
                yield value
                yield from self._collected({key: each for key, each in vars(value).items() if each is not value})

    def lost(self) -> Iterator[_Lost]:
        yield from self._in_scope(self._source.statements, "", vars(self._module))
        yield from self._clashes_with_device_classes()
        yield from self._in_bases_from_other_files()
        yield from self._not_in_the_source()

    def _in_scope(self, body: Sequence[Statement], prefix: str, namespace: Mapping[str, Any]) -> Iterator[_Lost]:
        definitions = [each for each in body if is_test(each.node) or is_test_class(each.node)]
        last = {_name(each): each for each in body if isinstance(each.node, Function | ast.ClassDef)}
        for each in definitions:
            name, node = prefix + _name(each), each.node
            if last[_name(each)] is not each:
                cause = _hidden_by(each, body)
            elif cause := self._replaced(each, namespace) or (None if prefix else self._misplaced(each)):
                pass
            elif isinstance(node, ast.ClassDef) and (cls := self._written.get(name)):
                cause = None
                yield from self._in_scope(list(sources.statements(node.body)), f"{name}.", vars(cls))
            elif isinstance(node, ast.ClassDef):
                cause = self._class_left_out(node, prefix, namespace)
            else:
                assert isinstance(node, Function)
                cause = self._function_left_out(node, prefix, namespace, body)
                yield from _indented_too_far(node, name)
            if cause:
                yield _Lost(name, node.lineno, cause)

    def _replaced(self, statement: Statement, namespace: Mapping[str, Any]) -> str | None:
        name = _name(statement)
        loops = [node for node, part in statement.branches if isinstance(node, ast.For | ast.While) and part == "body"]
        if loops and name not in sources.names_used(loops[-1:]) and not getattr(statement.node, "decorator_list", ()):
            return "it is in a loop, and each round replaces the one before. Use @parametrize."
        if namespace is vars(self._module) and (line := self._source.later_import_of(name, statement.node.lineno)):
            return f"the import on line {line} has the same name, and hides it. Rename one."
        return None

    def _misplaced(self, statement: Statement) -> str | None:
        call, name = self._source.run_call, _name(statement)
        if self._module.__name__ == "__main__":
            if call and statement.node.lineno > call.node.lineno and name not in self._source.used_in_main:
                return f"it comes after the run has started, on line {call.node.lineno}. Move that call to the end."
        elif statement.is_in_main_block and name not in self._source.used_in_main:
            return 'it is inside `if __name__ == "__main__"`. Move it above that block.'
        return None

    def _class_left_out(self, node: ast.ClassDef, prefix: str, namespace: Mapping[str, Any]) -> str | None:
        if node.name not in namespace or _is_switched_off(cls := namespace[node.name]):
            return None
        if not isinstance(cls, type):
            cause = f"a decorator has replaced it with {_kind(cls)}. Put that decorator on its tests instead."
            return cause if node.decorator_list else None
        if members.is_template(cls):
            return "instantiate_device_type_tests got another scope for it than this file's. Pass globals()."
        is_used = node.name in (self._source.used_attributes if prefix else self._source.used)
        if is_used or not self._has_idle_tests(cls):
            return None
        if prefix:
            return f"it is nested in {prefix[:-1]}, where no runner looks. Move it to the top level."
        return self._why_not_collected(cls)

    def _has_idle_tests(self, cls: type) -> bool:
        return cls not in self._running and not type.__subclasses__(cls) and bool(members.tests_of(cls))

    def _why_not_collected(self, cls: type) -> str:
        if not self._is_pytest_class:
            return f"it is no TestCase, so {_ONLY_PYTEST} {_NOT_A_TEST}"
        by_name = "it is no TestCase, and pytest does not collect a class of this name. Start it with Test."
        return f"{_why_pytest_passes_over(cls) or by_name} {_NOT_A_TEST}"

    def _function_left_out(
        self, node: Function, prefix: str, namespace: Mapping[str, Any], body: Sequence[Statement]
    ) -> str | None:
        if node.name not in namespace or not getattr(value := namespace[node.name], "__test__", True):
            return None
        if not (callable(value) or hasattr(value, "__get__")):
            written = {_name(each) for each in body}
            is_expanded = any(each.startswith(node.name) and each not in written for each in namespace)
            is_assigned = any(node.name in _assigned(each.node) for each in body)
            if node.decorator_list and not (is_expanded or is_assigned):
                return f"a decorator has replaced it with {_kind(value)}. Make the decorator return the test."
        elif not (prefix or self._is_pytest_class or node.name in self._source.used):
            return f"it is outside any class, so {_ONLY_PYTEST} {_NOT_A_TEST}"
        return None

    def _clashes_with_device_classes(self) -> Iterator[_Lost]:
        written = {_name(each): each.node for each in self._source.statements if isinstance(each.node, ast.ClassDef)}
        made: dict[str, type] = {}
        for family in self._families:
            template = family.template.__name__
            for name in (template + device.upper() for device in family.scope.offered_devices()):
                clash = f"instantiate_device_type_tests makes a class of that name from {template}"
                if (node := written.get(name)) and name not in sources.names_used(node.bases):
                    yield _Lost(name, node.lineno, f"{clash}, so one hides the other. Rename one.")
                elif made.setdefault(name, family.template) is not family.template and template not in written:
                    yield _Lost(name, None, f"{clash}, and again from another {template}. Rename one.")

    def _in_bases_from_other_files(self) -> Iterator[_Lost]:
        for cls in sorted(self._running, key=repr):
            if cls.__module__ == self._module.__name__ or not any(name.startswith("test") for name in vars(cls)):
                continue
            source = sources.of(getattr(sys.modules.get(cls.__module__), "__file__", None))
            for node in (each.node for each in source.statements) if source else ():
                if source and isinstance(node, ast.ClassDef) and node.name == cls.__qualname__:
                    found = self._in_scope(list(sources.statements(node.body)), f"{node.name}.", vars(cls))
                    yield from (each._replace(file=source.file) for each in found)

    def _not_in_the_source(self) -> Iterator[_Lost]:
        """What is imported, generated or inherited."""
        written = {_name(each) for each in self._source.statements if is_test_class(each.node)}
        for name, value in list(vars(self._module).items()):
            if not isinstance(value, type):
                is_test_function = inspect.isfunction(value) and name.startswith("test") and not _is_switched_off(value)
                if is_test_function and not self._is_pytest_class and name.encode() not in self._source.text:
                    yield _Lost(name, None, f"it is outside any class, so {_ONLY_PYTEST} {_NOT_A_TEST}")
            elif issubclass(value, unittest.TestCase) and not self._is_pytest_class:
                yield from self._pytest_hooks(value)
            elif (
                not name.startswith("Test") or name in written or _is_switched_off(value) or members.is_template(value)
            ):
                continue
            elif self._has_idle_tests(value) and name not in self._source.used:
                yield _Lost(name, None, self._why_not_collected(value))

    def _pytest_hooks(self, cls: type) -> Iterator[_Lost]:
        for hook in sorted(PYTEST_HOOKS):
            if (function := getattr(cls, hook, None)) and hook not in self._source.used_attributes:
                cause = "only pytest calls it. Use setUp and tearDown, or `import pytest` here and avoid unittest."
                yield _Lost(getattr(function, "__qualname__", hook), None, cause)


def _name(statement: Statement) -> str:
    return getattr(statement.node, "name", "")


def _kind(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"


def _is_switched_off(test: object) -> bool:
    return not getattr(test, "__dict__", {}).get("__test__", True)


def _why_pytest_passes_over(cls: type) -> str | None:
    if not getattr(cls, "__test__", True):
        return "it inherits __test__ = False, so pytest passes over it. Set __test__ = True in it."
    if inspect.isabstract(cls):
        return (
            f"it is abstract, so pytest passes over it. Define {', '.join(sorted(vars(cls)['__abstractmethods__']))}."
        )
    has_constructor = any(getattr(cls, name) is not getattr(object, name) for name in ("__init__", "__new__"))
    if has_constructor and not issubclass(cls, unittest.TestCase):
        return "pytest passes over a class that has __init__ or __new__. Use setup_method."
    return None


def _assigned(node: ast.stmt) -> list[str]:
    return [ast.unparse(target) for target in node.targets] if isinstance(node, ast.Assign) else []


def _hidden_by(first: Statement, body: Sequence[Statement]) -> str | None:
    """None if the later one has a condition of its own, or if the first is kept under another name or as a base."""
    name, start = _name(first), first.node.lineno
    later = [each for each in body if _name(each) == name and each.node.lineno > start]
    hiding = next((each for each in later if each.branches == first.branches[: len(each.branches)]), None)
    if not hiding:
        return None
    between = [each.node for each in body if start < each.node.lineno < hiding.node.lineno]
    keeping: list[ast.AST] = [node for node in between if isinstance(node, ast.Assign)]
    keeping += [part for node in (*between, hiding.node) for part in _header(node)]
    if name in sources.names_used(keeping):
        return None
    return f"the {name} on line {hiding.node.lineno} has the same name, and hides it. Rename one."


def _header(node: ast.stmt) -> list[ast.expr]:
    return [*getattr(node, "bases", ()), *getattr(node, "decorator_list", ())]


def _indented_too_far(test: Function, name: str) -> Iterator[_Lost]:
    """A test inside a test, with the same first parameter, that nothing calls."""
    for node, branches in sources.statements(test.body):
        # Under `with assertRaises`, a decorator may be all that is tested.
        if isinstance(node, Function) and not (branches and node.decorator_list) and node.name.startswith("test_"):
            first, own_first = ([each.arg for each in function.args.args[:1]] for function in (test, node))
            is_like_a_test = own_first == first if first == ["self"] else not node.decorator_list
            if is_like_a_test and node.name not in sources.names_used(test.body):
                yield _Lost(f"{name}.{node.name}", node.lineno, f"it is indented inside {test.name}. Move it out.")
