"""`devtest lint`: finds CUDA kernel launches with no error check after them. docs/lint.md gives the rule."""

import argparse
import os
import sys
from collections.abc import Iterable
from typing import TextIO

from devtest.cli.launches.files import Scan, scan
from devtest.cli.launches.rule import Names
from devtest.cli.launches.verdicts import find_launches
from devtest.settings import UsageError

AnyPath = str | os.PathLike[str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="files, or folders to search")
    add("--check", action="append", default=[], metavar="NAME", help="also counts as a check; * matches anything")
    add("--getter", action="append", default=[], metavar="NAME", help="counts as a check if its result is used")
    add("--exclude", action="append", default=[], metavar="PATTERN", help="files or folders to leave out")
    add("--require_launches", action="store_true", help="fail if there is no launch at all")


def run(args: argparse.Namespace) -> int:
    found = scan(args.paths, _names(args.check, args.getter), args.exclude)
    launches, files = found.launches, len(found.by_file)
    unchecked, waived = _report(found, sys.stdout), sum(launch.is_waived for launch in launches)
    print(f"Kernel launches: {len(launches)}, unchecked: {unchecked}, waived: {waived}. Files read: {files}.")
    if unchecked:
        print("Make a check the next statement after each, such as CHECK(cudaGetLastError()); --check names your own.")
    if args.require_launches and not launches:
        raise UsageError("these paths hold no kernel launch, and --require_launches asks for one.")
    return 1 if unchecked else 0


def check_code_for_cuda_kernel_launches(
    code: str | bytes, filename: AnyPath | None = None, *, checks: str | Iterable[str] = ()
) -> int:
    """Counts the kernel launches in `code` that no error check follows, and prints each to stderr.

    Args:
        code: CUDA source: a whole file or a few statements.
        filename: what to call it in the messages.
        checks: more names that count as a check.
    """
    data = code.encode(errors="replace") if isinstance(code, str) else code
    name = os.fspath(filename or "<code>")
    return _report(Scan({name: find_launches(data, name, _names(checks))}, []), sys.stderr)


def check_cuda_kernel_launches(paths: AnyPath | Iterable[AnyPath] = ".", *, checks: str | Iterable[str] = ()) -> int:
    """Counts the kernel launches in files that no error check follows, and prints each to stderr.

    Args:
        paths: a file or folder, or several. By default the current folder.
        checks: more names that count as a check.

    Raises:
        ValueError: a path does not exist, or holds no CUDA source.
    """
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    return _report(scan([os.fspath(path) for path in listed], _names(checks)), sys.stderr)


def _names(checks: str | Iterable[str], getters: Iterable[str] = ()) -> Names:
    return Names((*Names.checks, *_words(checks)), (*Names.getters, *_words(getters)))


def _words(texts: str | Iterable[str]) -> list[str]:
    """As people type them: `A,B`, `check()` or `my::check`."""
    typed = " ".join([texts] if isinstance(texts, str) else texts).replace(",", " ").split()
    words = [word.removesuffix(";").removesuffix("()").rpartition("::")[2] for word in typed]
    for word in words:
        if not word.strip("*") or not word.replace("*", "x").isidentifier():
            raise UsageError(f"{word!r} cannot name a check: write a name such as MY_CHECK, or a pattern such as MY_*.")
    return words


def _report(found: Scan, stream: TextIO) -> int:
    unchecked = [str(launch) for launch in found.launches if launch.problem]
    notes = [f"{file}: not read, although it seems to hold a launch: name it to check it" for file in found.passed_over]
    for text in (*notes, *unchecked):
        # A file's name or text need not fit the terminal's encoding.
        encoding = stream.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)
    return len(unchecked)
