"""Tells from its source whether a test that is not device-generic may use a GPU, or skip for the lack of one.

It follows the test to its class, its fixtures, the module's names that these use, and the modules that those come
from. It errs towards yes, which only runs a case in two targets.
"""

import ast
import functools
import importlib.util
import inspect
import mmap
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from devtest.cases import source as sources
from devtest.cases.source import Function, Source, Statement
from devtest.runner.planning.entries import Entry

_GPU_WORDS = r"(?i)cuda(?!_visible)|cudnn|cublas|cupy|gpu|nccl|nvidia|rocm|triton|accelerator"
GPU = re.compile(_GPU_WORDS)
_GPU_IN_FILE = re.compile(_GPU_WORDS.encode())
_SKIP = re.compile(r"skip(If|Unless|if|Test)?|SkipTest|importorskip")
_LISTS_VALUES = re.compile(r"(.*\.)?(parametrize|(named_)?parameters|fixture)")
_STARTS_TESTS = re.compile(r"(.*\.)?(instantiate_\w+|run_tests|main)")
_RUN_FOR_ALL = ("pytestmark", "setUpModule", "setup_module", "setup_function")
_GENERAL_PURPOSE = {"_pytest", "absl", "devtest", "expecttest", "hypothesis", "numpy", "pytest", "scipy", "torch"}


class Hints(NamedTuple):
    mentions_gpu: bool
    can_skip: bool
    asks_for_gpu: bool
    """It calls `is_available()` or the like, so it is meant to do without one too."""
    names_cuda: bool
    """It has `"cuda"` or `.cuda()` in its own file."""


_NO_HINTS = Hints(False, False, False, False)


def of(each: Entry) -> Hints:
    case = each.case
    return _of_test(each.id.file, case.test.source_name, (case.test.function, *each.fixtures), bool(case.own_device))


@functools.cache
def _of_test(file: str, name: str, functions: tuple[Callable[..., Any], ...], has_own_device: bool) -> Hints:
    found = [_file(source).search(name, has_own_device) for source in filter(None, [sources.of(file)])]
    for function in map(inspect.unwrap, functions):
        code = getattr(function, "__code__", None)
        if code and not _is_general_purpose(function.__module__) and (source := sources.of(code.co_filename)):
            found.append(_file(source).search(function.__qualname__, has_own_device))
    return Hints(*map(any, zip(_NO_HINTS, *found, strict=True)))


class _File:
    def __init__(self, source: Source) -> None:
        self._bindings: dict[str, list[Statement]] = defaultdict(list)
        self._for_all: list[Statement] = []
        for each in source.statements:
            names = list(_bound_by(each.node))
            for name in names:
                self._bindings[name].append(each)
            if not each.is_in_main_block and _affects_every_test(each.node, names):
                self._for_all.append(each)

    @functools.cache  # noqa: B019 (a file lives as long as the process)
    def search(self, qualified_name: str, has_own_device: bool) -> Hints:
        """`has_own_device` leaves out lists of parameters, where the device of another case may stand."""
        outer, _, inner = qualified_name.partition(".")
        todo: list[ast.AST] = [node for each in self._for_all for node in _with_conditions(each)]
        todo.append(ast.Name(outer))
        seen: set[str] = set()
        mentions_gpu = can_skip = asks_for_gpu = names_cuda = False
        while todo:
            node = todo.pop()
            words, children = _words(node), list(ast.iter_child_nodes(node))
            match node:
                case ast.Name(id=name) if name in self._bindings:
                    words = []
                    for each in self._bindings[name] if name not in seen else ():
                        children += _with_conditions(_only_import_of(name, each))
                    seen.add(name)
                case ast.ClassDef():
                    children = [each for each in children if _is_part_of(inner.rpartition(".")[2], each)]
                case ast.Call(func=called) if has_own_device and _LISTS_VALUES.fullmatch(ast.unparse(called)):
                    children = []
                case ast.Expr(value=ast.Constant()) | ast.ImportFrom(module="devtest"):
                    words, children = [], []
                case ast.Import() | ast.ImportFrom():
                    mentions_gpu = mentions_gpu or any(map(_module_mentions_gpu, _imported_modules(node)))
            can_skip |= any(map(_SKIP.fullmatch, words)) or self._has_foreign_decorator(node)
            mentions_gpu |= any(map(GPU.search, words))
            asks_for_gpu |= "is_available" in words or "device_count" in words
            names_cuda |= any(word.partition(":")[0] == "cuda" for word in words)
            todo += children
        return Hints(mentions_gpu, can_skip, asks_for_gpu, names_cuda)

    def _has_foreign_decorator(self, node: ast.AST) -> bool:
        """One from the project's own modules, which may skip."""
        used = sources.names_used(getattr(node, "decorator_list", ()))
        imports = [_only_import_of(name, each).node for name in used for each in self._bindings.get(name, ())]
        return any(not _is_general_purpose(module) for each in imports for module in _imported_modules(each))


_file = functools.cache(_File)


def _bound_by(node: ast.stmt) -> Iterator[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            yield name
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            yield from (each.asname or each.name.partition(".")[0] for each in aliases)
        case _:
            stored = (each for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store))
            yield from (each.id for each in stored)


def _affects_every_test(node: ast.stmt, names: list[str]) -> bool:
    match node:
        case ast.Expr(value=ast.Call(func=called)) if _STARTS_TESTS.fullmatch(ast.unparse(called)):
            return False
        case ast.ImportFrom(names=[ast.alias(name="*")]):
            return True
        case ast.Assign(value=ast.Call(func=called)) if ast.unparse(called).endswith("importorskip"):
            return True
    return not names or names[0] in _RUN_FOR_ALL


def _with_conditions(statement: Statement) -> list[ast.AST]:
    conditions = [getattr(node, field, None) for node, _ in statement.branches for field in ("test", "iter")]
    return [statement.node, *filter(None, conditions)]


def _only_import_of(name: str, statement: Statement) -> Statement:
    node = statement.node
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return statement
    kept = [each for each in node.names if name == (each.asname or each.name.partition(".")[0])]
    narrowed = ast.Import(kept) if isinstance(node, ast.Import) else ast.ImportFrom(node.module, kept, node.level)
    return statement._replace(node=narrowed)


def _is_part_of(test: str, member: ast.AST) -> bool:
    """A class's other tests are not. absl's names for a test's cases start with its own."""
    if not (isinstance(member, Function) and sources.is_test(member)):
        return True
    return test == member.name or (test.startswith(member.name) and bool(member.decorator_list))


def _words(node: ast.AST) -> list[str]:
    fields = (getattr(node, field, None) for field in ("id", "attr", "name", "module", "value", "arg"))
    return [each for each in fields if isinstance(each, str)]


def _imported_modules(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(names=aliases):
            return [each.name for each in aliases]
        case ast.ImportFrom(module=module, names=aliases, level=0):
            return [str(module), *(f"{module}.{each.name}" for each in aliases)]
        case ast.ImportFrom(module=module, names=aliases):
            ends = tuple(f".{module or each.name}" for each in aliases)
            return [name for name in list(sys.modules) if name.endswith(ends)]
    return []


def _is_general_purpose(module: str) -> bool:
    top = module.partition(".")[0]
    return top in _GENERAL_PURPOSE or top in sys.stdlib_module_names


@functools.cache
def _module_mentions_gpu(name: str) -> bool:
    """It, or any module that it has imported."""
    todo, seen = [name], {name}
    while todo:
        if _is_general_purpose(current := todo.pop()):
            continue
        if _file_mentions_gpu(_file_of(current)):
            return True
        values = list(getattr(sys.modules.get(current), "__dict__", {}).values())
        if any(type(value) is str and value.startswith("cuda") for value in values):
            return True
        todo += (new := set(_modules_of(values)) - seen)
        seen |= new
    return False


def _modules_of(values: Iterable[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, ModuleType):
            yield value.__name__
        elif isinstance(value, type) or inspect.isroutine(value):
            yield str(getattr(value, "__module__", None) or "builtins")
        else:
            yield type(value).__module__


def _file_of(module: str) -> str | None:
    if module in sys.modules:
        return getattr(sys.modules[module], "__dict__", {}).get("__file__")
    # Looking for a submodule would import its package.
    spec = None if "." in module else importlib.util.find_spec(module)
    return spec.origin if spec else None


@functools.cache
def _file_mentions_gpu(file: str | None) -> bool:
    try:
        with open(file or "", "rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as text:
            return bool(_GPU_IN_FILE.search(text))
    except (OSError, ValueError):
        return False  # It is built in, or empty.
