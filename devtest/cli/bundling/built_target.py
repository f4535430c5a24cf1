"""A built test, from what describe.bzl and Bazel's runfiles manifest say of it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from devtest.cli.bundling.manifest import Target, target_from
from devtest.settings import UsageError

_MANIFEST_ESCAPES = (("\\s", " "), ("\\n", "\n"), ("\\b", "\\"))


@dataclass(frozen=True)
class BuiltTarget:
    target: Target
    """With no `files` yet."""
    tree: Path
    """Bazel's runfiles folder."""
    sources: dict[str, Path | None]
    """Where each runfile is, or None for an empty file."""


def built_from(description: dict[str, Any], command: list[str], execution_root: Path) -> BuiltTarget:
    """Takes what describe.bzl wrote, and the test's command: test-setup.sh, the program, then its arguments."""
    if Path(command[1]).name != Path(description["executable"]).name:
        raise UsageError(f"Bazel would run {description['label']} under {command[1]}: drop --run_under for a bundle.")
    tree = execution_root / description.pop("runfiles")
    sources = dict(read_runfiles_manifest(os.fsdecode(Path(f"{tree}_manifest").read_bytes())))

    def places(path: str) -> list[str]:
        """Bazel 7 lists another repository's files a second time."""
        return [each for each in (path, f"{description['workspace']}/external/{path}") if each in sources]

    replaced = {place for each in description["launchers"] for path in each.pop("generated") for place in places(path)}
    changed = {
        "args": command[2:],
        "label": plain_label(description["label"]),
        "launchers": [each | {"path": place} for each in description["launchers"] for place in places(each["path"])],
        "tags": portable_tags(description["tags"]),
    }
    kept = {path: source for path, source in sources.items() if path not in replaced}
    return BuiltTarget(target_from(description | changed), tree, kept)


def read_runfiles_manifest(text: str) -> Iterator[tuple[str, Path | None]]:
    for line in filter(None, text.split("\n")):
        path, _, source = line.removeprefix(" ").partition(" ")
        for escape, character in _MANIFEST_ESCAPES if line.startswith(" ") else ():
            path, source = path.replace(escape, character), source.replace(escape, character)
        yield path, Path(source) if source else None


def plain_label(text: str) -> str:
    return text.lstrip("@") if text.lstrip("@").startswith("//") else "@" + text.lstrip("@")


def portable_tags(tags: Sequence[str]) -> list[str]:
    """Without the share of the builder's GPUs."""
    return [tag for tag in tags if not tag.startswith("resources:devtest_gpus:")]
