"""Makes docs/reference.md. griffe reads the sources without importing them, and griffe2md writes each entry.

An argument counts as described if it is under `Args:`, in backticks in the text, or a field with its own docstring.
A method whose docstring holds `:meta private:` is left out.
"""

import argparse
import ast
import re
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path

import griffe
import griffe2md
import jinja2

# By the package that defines them.
GROUPS = {
    "operators": "Operators",
    "checker": "The Checker",
    "cases": "Test cases and decorators",
    "compare": "Comparison",
    "tensors": "Tensors and dtypes",
    "hardware": "Backends and requirements",
    "cli": "The launch lint",
}
OTHERS = "Running tests"
RULES = "Bazel rules"
RULE_FILES = ("tools/defs.bzl", "tools/workspace.bzl")
INTRODUCTION = """\
# Reference

Every name that `devtest` exports, and every Bazel rule. `tools/reference` writes this page from the docstrings.

Import a name with `from devtest import NAME`. Load a rule from `@devtest//tools:defs.bzl`, and the functions for a
WORKSPACE file from `@devtest//tools:workspace.bzl`. [Workspaces](workspaces.md) has the tags for MODULE.bazel."""
STYLE = {
    "heading_level": 3,
    "line_length": 110,
    "members_order": "source",
    "show_bases": False,
    "show_object_full_path": False,
    "show_root_full_path": False,
    "show_root_members_full_path": False,
    "summary": False,
}
# griffe2md would link each type to an entry that this page does not have.
PLAIN_TYPES = {"expression.md.jinja": "{{ expression|string|forceescape|replace('_', '\\\\_')|replace('*', '\\\\*') }}"}


def python_names(root: Path) -> Iterator[tuple[str, str, griffe.Object]]:
    """Each public name, with its group and what it stands for."""
    loader = griffe.GriffeLoader(search_paths=[root], docstring_parser="google", docstring_options={"warnings": False})
    package = loader.load("devtest")
    for node in ast.parse((root / "devtest/__init__.pyi").read_bytes()).body:
        if isinstance(node, ast.ImportFrom):
            for name in (each.name for each in node.names):
                found = package[f"{node.module}.{name}".removeprefix("devtest.")]
                yield (
                    GROUPS.get(node.module.split(".")[1], OTHERS),
                    name,
                    found.final_target if found.is_alias else found,
                )


def rules(root: Path) -> Iterator[tuple[str, str, griffe.Object]]:
    """Starlark has Python's syntax. A public file defines a macro, or loads it and assigns it to its own name."""

    def read(file: Path) -> griffe.Module:
        options = {"docstring_parser": "google", "docstring_options": {"warnings": False}}
        return griffe.visit(file.stem, file, file.read_text(), **options)

    for file in (root / each for each in RULE_FILES):
        homes = {
            keyword.arg: (root / node.value.args[0].value.lstrip("/").replace(":", "/"), keyword.value.value)
            for node in ast.parse(file.read_bytes()).body
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
            for keyword in node.value.keywords
        }
        for name, found in read(file).members.items():
            if not name.startswith("_"):
                home, original = homes[str(found.value)] if found.is_attribute else (file, name)
                yield RULES, name, read(home)[original]


def members(owner: griffe.Object) -> list[griffe.Object]:
    """Public methods and properties, an enumeration's values, and the attributes that have a docstring."""
    if not owner.is_class:
        return []
    is_enumeration = any(str(each).endswith("Enum") for each in owner.bases)
    everything = (each.final_target if each.is_alias else each for each in owner.all_members.values())
    public = (each for each in everything if not is_private(each))
    return [each for each in public if each.docstring or needs_docstring(each) or is_enumeration]


def is_private(member: griffe.Object) -> bool:
    """Sphinx's mark, for what devtest's own modules call and users should not."""
    return member.name.startswith("_") or bool(member.docstring and ":meta private:" in member.docstring.value)


def needs_docstring(member: griffe.Object) -> bool:
    """An override of one of unittest's methods is described there."""
    return (member.is_function or "property" in member.labels) and not hasattr(unittest.TestCase, member.name)


def gaps(name: str, found: griffe.Object) -> Iterator[str]:
    place = f"{found.filepath}:{found.lineno}: {name}"
    if not found.docstring:
        yield f"{place} has no docstring"
        return
    function = found.members.get("__init__") if found.is_class else found if found.is_function else None
    if function and (found.is_class or found.parent.is_module or needs_docstring(found)):
        arguments = [each.name for each in function.parameters if each.name not in ("self", "cls")]
        docstrings = [each.docstring for each in (found, function) if each.docstring]
        listed = {
            name.strip(" *")
            for docstring in docstrings
            for section in docstring.parsed
            if section.kind is griffe.DocstringSectionKind.parameters
            for each in section.value
            for name in each.name.split(",")
        }
        described = listed | {each.name for each in members(found) if each.docstring}
        described |= {word for each in docstrings for word in re.findall(r"`\**(\w+)`", each.value)}
        if missing := [each for each in arguments if each not in described and not each.startswith("_")]:
            yield f"{place} leaves out {', '.join(missing)}"
        if not any(each.kind is griffe.ParameterKind.var_keyword for each in function.parameters):
            yield from (f"{place} has no argument {each}" for each in sorted(listed - set(arguments)))
    for member in members(found):
        if member.docstring or needs_docstring(member):
            yield from gaps(f"{member.parent.name}.{member.name}", member)


def page(entries: list[tuple[str, str, griffe.Object]]) -> str:
    environment = griffe2md.prepare_env()
    environment.loader = jinja2.ChoiceLoader([jinja2.DictLoader(PLAIN_TYPES), environment.loader])
    parts, bodies = [INTRODUCTION, "| Part | Names |\n|---|---|"], []
    for group in (*GROUPS.values(), OTHERS, RULES):
        own = sorted(((name, found) for each, name, found in entries if each == group), key=lambda e: e[0].lower())
        if own:
            parts[1] += f"\n| {group} | {', '.join(f'[`{name}`](#{name.lower()})' for name, _ in own)} |"
            bodies.append(f"## {group}")
        for name, found in own:
            context = griffe2md.prepare_context(found, STYLE | {"members": [each.name for each in members(found)]})
            entry = environment.get_template(f"{found.kind.value}.md.jinja").render(**context)
            # Bold would swallow the stars of **kwargs.
            entry = re.sub(r"(?m)^- \*\*(\**\w[\w, ]*)\*\*", r"- `\1`", entry)
            bodies.append(entry.replace("\n#### `", f"\n#### `{name}."))
    return re.sub(r"\n\s*\n", "\n\n", "\n\n".join(parts + bodies)).strip() + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/reference", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the page is out of date")
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[2], help="the checkout to read")
    args = parser.parse_args()
    entries = [*python_names(args.root), *rules(args.root)]
    problems = list(dict.fromkeys(gap for _, name, found in entries for gap in gaps(name, found)))
    path, text = args.root / "docs/reference.md", page(entries)
    if not args.check:
        path.write_text(text, encoding="utf-8")
    elif not path.exists() or path.read_text(encoding="utf-8") != text:
        problems.append(f"{path} is out of date: run tools/reference")
    for problem in problems:
        print(problem.removeprefix(f"{args.root}/"), file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
