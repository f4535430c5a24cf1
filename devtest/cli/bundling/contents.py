"""Decides which of a test's runfiles go into a bundle."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from devtest.cli.bundling import libraries
from devtest.cli.bundling.built_target import BuiltTarget
from devtest.cli.bundling.manifest import LIBRARIES
from devtest.settings import UsageError

_FINGERPRINTS = ("devtest_hardware/fingerprint.json", "devtest_packages/fingerprint.json")

Sources = Mapping[str, Path | None]


@dataclass(frozen=True)
class Contents:
    sources: Sources
    """By the path among the runfiles; None is an empty file."""
    left_out: frozenset[str]
    """What the other machine must have instead."""


def choose(built: BuiltTarget) -> Contents:
    every = dict(entry for path, source in built.sources.items() for entry in _files(path, source))
    tied = {_repository(path) for path in every if _is_tied_to_an_interpreter(path)} - {built.target.workspace}
    sources, left_out = {}, set(tied)
    for path, source in every.items():
        # The fingerprints describe the builder, and only key Bazel's cache.
        if _repository(path) in tied or path.endswith(_FINGERPRINTS):
            continue
        if source and not source.is_file():
            raise UsageError(f"{built.target.label} has the runfile {path}, but {source} is not a file.")
        if source and libraries.is_provided(Path(path).name) and "bazel-out" not in source.resolve().parts:
            left_out.add(Path(path).name)
        else:
            sources[path] = source
    for path in [path for path, source in sources.items() if source and libraries.is_program(source)]:
        needed = libraries.needed_from_outside(built.tree / path, built.tree)
        sources |= {f"{LIBRARIES}/{name}": source for name, source in needed.items()}
    return Contents(sources, frozenset(left_out))


def _files(path: str, source: Path | None) -> Iterator[tuple[str, Path | None]]:
    """A runfile may be a whole folder."""
    if not (source and source.is_dir()):
        yield path, source
        return
    for folder, _, names in os.walk(source, followlinks=True):
        for name in names:
            yield f"{path}/{Path(folder, name).relative_to(source)}", Path(folder, name)


def _repository(path: str) -> str:
    """Bazel 7 lists another repository's files twice: at the top, and under the workspace's `external`."""
    parts = path.split("/")
    return parts[2] if parts[1:2] == ["external"] and len(parts) > 3 else parts[0]


def _is_tied_to_an_interpreter(path: str) -> bool:
    """A wheel's compiled code (torch's and NVIDIA's among it), or a Python that Bazel downloaded."""
    parts = path.split("/")
    is_compiled = parts[-1].endswith(".so") or ".so." in parts[-1]
    return (is_compiled and "site-packages" in parts) or parts[1:] == ["bin", "python3"]
