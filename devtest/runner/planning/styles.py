"""Tells a pytest-style file from a unittest-style one, so that no test of either style is passed over."""

import ast
import inspect
import os
import re
import unittest
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from devtest.cases.compat import pytorch_constants as constants
from devtest.cases.expansion import members
from devtest.settings import UsageError

# Most files have none of these, and need not be parsed twice.
_HINT = re.compile(rb"import pytest|from pytest|\btest\w*(?!\w|\(\s*self\b)|class +Test\w*\s*(\((object)?\))?:")


def is_pytest_style(file: str) -> bool:
    """Whether a file imports pytest, or has a test that is neither in a TestCase nor a helper of one."""
    if not os.path.isfile(file) or not _HINT.search(source := Path(file).read_bytes()):
        return False
    statements = list(_at_module_level(ast.parse(source, file).body))
    used = {node.id for each in statements for node in ast.walk(each) if isinstance(node, ast.Name)}
    tests = set()
    for statement in statements:
        match statement:
            case ast.Import(names=[ast.alias(name="pytest"), *_]) | ast.ImportFrom(module="pytest"):
                return True
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) if name.startswith("test"):
                tests.add(name)
            case ast.ImportFrom(names=aliases):
                tests.update(name for each in aliases if (name := each.asname or each.name).startswith("test_"))
            case ast.ClassDef(name=name, bases=[] | [ast.Name(id="object")]) if name.startswith("Test"):
                tests.update(name for each in ast.walk(statement) if getattr(each, "name", "").startswith("test"))
    return not tests <= used


def _at_module_level(statements: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Through `if`, `try` and `with`, but not the `__main__` block: a call there does not make a test a helper."""
    for statement in statements:
        match statement:
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
                pass
            case ast.If() | ast.Try() | ast.ExceptHandler() | ast.With():
                yield from _at_module_level(ast.iter_child_nodes(statement))
            case _:
                yield statement


def require_no_pytest_tests(module: ModuleType) -> None:
    """Catches those that the source does not show: star-imported, generated, or with a base from elsewhere."""
    for name, value in vars(module).items():
        if name.lower().startswith("test") and getattr(value, "__test__", True) and _is_left_out(module, name, value):
            raise UsageError(
                f"nothing would run {name} of {module.__name__}: put it in a devtest.TestCase, or `import pytest` in "
                f"that file. If it is no test, set {name}.__test__ = False."
            )


def _is_left_out(module: ModuleType, name: str, value: object) -> bool:
    if isinstance(value, type):
        is_unused = not issubclass(value, unittest.TestCase) and not value.__subclasses__()
        return is_unused and value.__module__ == module.__name__ and bool(members.cases_of(value))
    file = getattr(module, "__file__", "")
    return inspect.isfunction(value) and os.path.isfile(file) and name.encode() not in Path(file).read_bytes()


def has_own_load_tests(module: ModuleType) -> bool:
    return getattr(module, "load_tests", constants.load_tests) is not constants.load_tests
