"""Reads what a test file's source shows: its tests, its style, and where it starts its run."""

import ast
import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef

PYTEST_HOOKS = frozenset(f"{step}_{scope}" for step in ("setup", "teardown") for scope in ("method", "class", "module"))
"""pytest calls them, and unittest does not."""

_COMPOUND = (ast.If, ast.Try, ast.TryStar, ast.ExceptHandler, ast.With, ast.For, ast.While, ast.Match, ast.match_case)
_TEST_CLASS = re.compile(r"Test\w*|\w+(Tests?|TestCase)")
_IMPORTS_DEVTEST = re.compile(rb"(?m)^\s*(from|import)\s+([\w., ]+[ ,])?devtest\b")


class Statement(NamedTuple):
    node: ast.stmt
    branches: tuple[tuple[ast.AST, str], ...]
    """The `if`s, loops and the like that it is in, outermost first, each with the name of its part."""

    @property
    def is_in_main_block(self) -> bool:
        return any(_is_main_test(node) and part == "body" for node, part in self.branches)


def _is_main_test(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")


def statements(body: Iterable[ast.AST], branches: tuple[tuple[ast.AST, str], ...] = ()) -> Iterator[Statement]:
    """Those of one scope, through `if`, `try` and the like."""
    for node in body:
        if isinstance(node, _COMPOUND):
            for part in ("body", "handlers", "cases", "orelse", "finalbody"):
                yield from statements(getattr(node, part, ()), (*branches, (node, part)))
        elif isinstance(node, ast.stmt):
            yield Statement(node, branches)


def is_test(node: ast.AST) -> bool:
    return isinstance(node, Function) and node.name.startswith("test")


def is_test_class(node: ast.AST) -> bool:
    """Whether it is written as one, by its name or its bases, and has tests of its own or a base that may have."""
    if not isinstance(node, ast.ClassDef):
        return False
    if any("Test" in ast.unparse(base) for base in node.bases):
        return True
    members = [each.node for each in statements(node.body)]
    return bool(_TEST_CLASS.fullmatch(node.name)) and any(is_test(each) or is_test_class(each) for each in members)


def names_used(nodes: Iterable[ast.AST], local: frozenset[str] = frozenset()) -> Iterator[str]:
    """The names of the enclosing scope that they read. Setting an attribute is no use, nor is a use of itself."""
    for node in nodes:
        match node:
            case ast.Name(id=name, ctx=ast.Load()) if name not in local:
                yield name
            case ast.Attribute(value=ast.Name(), ctx=ast.Store()):
                pass
            case ast.ClassDef(name=name, body=body):
                yield from names_used([*node.decorator_list, *node.bases], local)
                yield from names_used(body, local | {name})
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                yield from names_used([*getattr(node, "decorator_list", ()), node.args], local)
                yield from names_used(node.body if isinstance(node.body, list) else [node.body], local | _locals(node))
            case _:
                yield from names_used(ast.iter_child_nodes(node), local)


def _locals(function: Function | ast.Lambda) -> set[str]:
    names = {getattr(function, "name", "")}
    for node in ast.walk(function):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.FunctionDef(name=name):
                names.add(name)
    return names


def _could_be_a_test(function: Function) -> bool:
    if not is_test(function) or len(function.args.args) > len(function.args.defaults):
        return False
    return not any(isinstance(each, ast.Return) and each.value for each in ast.walk(function))


class Source:
    def __init__(self, file: str) -> None:
        self.file = file
        self.text = Path(file).read_bytes()

    @functools.cached_property
    def tree(self) -> ast.Module:
        return ast.parse(self.text, self.file)

    @functools.cached_property
    def statements(self) -> list[Statement]:
        return list(statements(self.tree.body))

    @functools.cached_property
    def imports_devtest(self) -> bool:
        return bool(_IMPORTS_DEVTEST.search(self.text))

    @functools.cached_property
    def used(self) -> frozenset[str]:
        """The module's names that its own code reads. A call in the main block does not make a test a helper."""
        outside_main = [node for node in self.tree.body if not _is_main_test(node)]
        # Nor does a mere mention at the top level, if it could run as a test.
        definitions = [each.node for each in self.statements if isinstance(each.node, Function | ast.ClassDef)]
        runnable = {each.name for each in definitions if isinstance(each, Function) and _could_be_a_test(each)}
        return frozenset(names_used(outside_main)) - runnable.difference(names_used(definitions))

    @functools.cached_property
    def used_in_main(self) -> frozenset[str]:
        return frozenset(names_used(filter(_is_main_test, self.tree.body)))

    @functools.cached_property
    def used_attributes(self) -> frozenset[str]:
        return frozenset(node.attr for node in ast.walk(self.tree) if isinstance(node, ast.Attribute))

    @functools.cached_property
    def is_pytest_style(self) -> bool:
        """Whether it imports pytest, or has a test or a hook that only pytest would run."""
        tests: set[str] = set()
        for node in (each.node for each in self.statements if not each.is_in_main_block):
            match node:
                case ast.Import(names=aliases) if any(each.name == "pytest" for each in aliases):
                    return True
                case ast.ImportFrom(module="pytest"):
                    return True
                case ast.ImportFrom(names=aliases):
                    tests.update(name for each in aliases if (name := each.asname or each.name).startswith("test_"))
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                    tests.update([name] if is_test(node) or name in PYTEST_HOOKS else [])
                case ast.ClassDef(name=name, bases=bases, body=body):
                    hooks = PYTEST_HOOKS.intersection(getattr(each, "name", "") for each in body)
                    if hooks and is_test_class(node) and not hooks <= self.used_attributes:
                        return True
                    if name.startswith("Test") and set(map(ast.unparse, bases)) <= {"object"} and is_test_class(node):
                        tests.add(name)
        return bool(tests) and not tests <= self.used

    @functools.cached_property
    def run_call(self) -> Statement | None:
        """The module's statement that calls `run_tests()`, or the `main()` of unittest or absl."""
        for each in self.statements:
            match each.node:
                case ast.Expr(value=ast.Call(func=called)) if re.fullmatch(
                    r"(\w+\.)?run_tests|(unittest|absltest)\.main", ast.unparse(called)
                ):
                    return each
        return None

    @property
    def calls_run_tests(self) -> bool:
        return b"run_tests" in self.text and any(
            isinstance(node, ast.Call) and ast.unparse(node.func).endswith("run_tests") for node in ast.walk(self.tree)
        )

    @property
    def ends_with_its_tests(self) -> bool:
        """Whether it only defines them: it starts no run, and its last statement does nothing else with them."""
        last = self.tree.body[-1] if self.tree.body else None
        is_instantiation = isinstance(last, ast.Expr) and re.match(r"[\w.]*instantiate_", ast.unparse(last))
        return bool(is_instantiation or (last and is_test_class(last))) and not self.run_call

    def later_import_of(self, name: str, line: int) -> int | None:
        """The line of one that is not under a condition."""
        return found if (found := self._imported_on.get(name, 0)) > line else None

    @functools.cached_property
    def _imported_on(self) -> dict[str, int]:
        imports = [node for node in self.tree.body if isinstance(node, ast.ImportFrom)]
        return {each.asname or each.name: node.lineno for node in imports for each in node.names}

    def ends_with_run_call_at(self, line: int) -> bool:
        """Whether nothing of the file is left to run after that call, not even a `finally`."""
        call = self.run_call
        is_last = call is self.statements[-1] and all(isinstance(node, ast.If) for node, _ in call.branches)
        return is_last and call is not None and call.node.lineno <= line <= (call.node.end_lineno or 0)


@functools.cache
def of(file: str | None) -> Source | None:
    """None for what has no Python source, such as a notebook."""
    return Source(file) if file and os.path.isfile(file) and not file.endswith((".pyc", ".so")) else None
