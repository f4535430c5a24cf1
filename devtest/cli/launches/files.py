"""Finds the launches in files and folders."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from devtest.cli.launches.rule import Names
from devtest.cli.launches.verdicts import Launch, find_launches
from devtest.settings import UsageError

_CUDA = (".cu", ".cuh", ".hip")
# nvcc compiles whatever a .cu file includes, and any file at all with -x cu.
_CPP = ".c .cc .cpp .cxx .c++ .cppm .h .hh .hpp .hxx .h++ .inc .cuinc .inl .ipp .tcc .tpp .txx"
_SOURCES = (*_CUDA, *_CPP.split())
# What a build fills in to make a source, as in kernel.cu.in.
_TEMPLATE = re.compile(r"\.(in|j2|jinja2?|mako|template|tmpl|tpl)$")
_LIKE_A_LAUNCH = re.compile(rb"<<<(?<=[\w>})\s]<<<)[^<;][^;]{0,400}?>>>\s*\(")
_MOST_BYTES_OF_OTHER_FILES = 2**22


class Scan(NamedTuple):
    by_file: dict[str, list[Launch]]
    """Each file once, under the name by which it was first reached."""
    passed_over: list[str]
    """Files that seem to hold a launch, but by their names are no C++: Python with inline CUDA, say."""

    @property
    def launches(self) -> list[Launch]:
        return [launch for each in self.by_file.values() for launch in each]


def scan(paths: Iterable[str], names: Names, excluded: Sequence[str] = ()) -> Scan:
    found: dict[tuple[int, int], tuple[str, list[Launch]]] = {}
    others: dict[tuple[int, int], str] = {}

    def read(file: str) -> list[Launch]:
        if (identity := _identity(file)) not in found:
            found[identity] = file, find_launches(Path(file).read_bytes(), file, names)
        return found[identity][1]

    try:
        for path in map(os.path.expanduser, paths):
            suspects = []
            if os.path.isdir(path):
                files = list(_walk(os.path.normpath(path), excluded, set()))
                is_cuda = [bool(read(file)) or _is_named(file, _CUDA) for file in files if _is_named(file, _SOURCES)]
                suspects = [file for file in files if not _is_named(file, _SOURCES) and _seems_to_launch(file)]
                others |= {_identity(file): file for file in suspects}
            elif _is_excluded(path, excluded) and os.path.exists(path):
                continue
            else:
                is_cuda = [bool(read(path)) or _is_named(path, _SOURCES)]
            if not any(is_cuda):
                hint = f" To check a file such as {suspects[0]}, name it." if suspects else ""
                raise UsageError(f"{path} holds no CUDA source: no .cu or .cuh file, and no kernel launch.{hint}")
    except OSError as error:
        raise UsageError(f"cannot read {error.filename!r}: {error.strerror}.") from None
    if not found:
        raise UsageError("no file is left to check: name a CUDA source, or a folder that holds one.")
    return Scan(dict(found.values()), [file for identity, file in others.items() if identity not in found])


def _identity(file: str) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_dev, status.st_ino


def _is_named(file: str, suffixes: tuple[str, ...]) -> bool:
    return _TEMPLATE.sub("", file.lower()).endswith(suffixes)


def _seems_to_launch(file: str) -> bool:
    if not (os.path.isfile(file) and os.access(file, os.R_OK)) or os.path.getsize(file) > _MOST_BYTES_OF_OTHER_FILES:
        return False
    data = Path(file).read_bytes()
    return b"\0" not in data and bool(_LIKE_A_LAUNCH.search(data))


def _is_excluded(path: str, patterns: Sequence[str]) -> bool:
    """A pattern matches the end of a path, from the start of a name."""
    return any(fnmatch.fnmatchcase(f"/{path}", f"*/{os.path.normpath(each).lstrip('/')}") for each in patterns)


def _walk(folder: str, excluded: Sequence[str], visited: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path = entry.path.removeprefix("./")
        if entry.name.startswith(".") or _is_excluded(path, excluded):
            continue
        if entry.is_dir():
            if not (entry.is_symlink() and entry.name.startswith("bazel-")):
                yield from _walk(path, excluded, visited)
        else:
            yield path
