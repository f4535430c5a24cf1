"""Finds the launches in files and folders."""

import fnmatch
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from devtest.cli.launches.rule import Names
from devtest.cli.launches.verdicts import Launch, find_launches
from devtest.settings import UsageError

_CUDA = (".cu", ".cuh", ".hip")
# nvcc compiles whatever a .cu file includes, and any file at all with -x cu.
_SOURCES = (*_CUDA, ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".tcc", ".tpp")


def launches_by_file(paths: Iterable[str], names: Names, excluded: Sequence[str] = ()) -> dict[str, list[Launch]]:
    """Each file once, under the name by which it was first reached."""
    found: dict[tuple[int, int], tuple[str, list[Launch]]] = {}

    def scan(file: str) -> list[Launch]:
        status = os.stat(file)
        if (identity := (status.st_dev, status.st_ino)) not in found:
            found[identity] = file, find_launches(Path(file).read_bytes(), file, names)
        return found[identity][1]

    try:
        for path in map(os.path.expanduser, paths):
            if os.path.isdir(path):
                files = _walk(os.path.normpath(path), excluded, set())
                is_cuda = [bool(scan(file)) or file.lower().endswith(_CUDA) for file in files]
            elif _is_excluded(path, excluded) and os.path.exists(path):
                continue
            else:
                is_cuda = [bool(scan(path)) or path.lower().endswith(_SOURCES)]
            if not any(is_cuda):
                raise UsageError(f"{path} holds no CUDA source: no .cu or .cuh file, and no kernel launch.")
    except OSError as error:
        raise UsageError(f"cannot read {error.filename!r}: {error.strerror}.") from None
    if not found:
        raise UsageError("no file is left to check: name a CUDA source, or a folder that holds one.")
    return dict(found.values())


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
        elif entry.name.lower().endswith(_SOURCES):
            yield path
