"""How Bazel lays out its test logs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath

LINK = "bazel-testlogs"

_SHARD_OR_RUN = re.compile(r"(shard_\d+_of_\d+)?_?(run_\d+_of_\d+)?")
_HOLD_NO_RESULTS = ("test.outputs", "test.outputs_manifest", "test_attempts")


def folder_of(label: str) -> PurePath:
    repository, _, rest = label.lstrip("@").partition("//")
    return PurePath(f"external/{repository}" if repository else "", *rest.split(":", 1))


def label_of(folder: PurePath) -> str:
    """Undoes `folder_of`, for the folder of a target or of one of its shards."""
    parts = folder.parts[:-1] if _SHARD_OR_RUN.fullmatch(folder.name) else folder.parts
    if not parts:
        return ""
    repository, parts = (f"@{parts[1]}", parts[2:]) if parts[0] == "external" and len(parts) > 2 else ("", parts)
    return f"{repository}//{'/'.join(parts[:-1])}:{parts[-1]}"


def folder_of_run(label: str, shard: int, shards: int, run: int = 1, runs: int = 1) -> PurePath:
    parts = [f"shard_{shard}_of_{shards}"] * (shards > 1) + [f"run_{run}_of_{runs}"] * (runs > 1)
    return folder_of(label) / "_".join(parts)


def xml_of(label: str, shard: int, shards: int, run: int, runs: int, earlier_attempt: int | None) -> PurePath:
    name = f"test_attempts/attempt_{earlier_attempt}.xml" if earlier_attempt else "test.xml"
    return folder_of_run(label, shard, shards, run, runs) / name


def walk(top: Path, problems: list[str]) -> Iterator[tuple[Path, list[str], list[str]]]:
    """As `os.walk`, in order, and past what tests and earlier attempts left. Adds to `problems` what it cannot list."""

    def complain(error: OSError) -> None:
        problems.append(f"{error.filename} cannot be listed ({error.strerror}), so results may be missing.")

    for folder, folders, files in os.walk(top, onerror=complain):
        folders[:] = sorted(name for name in folders if name not in _HOLD_NO_RESULTS and not name.startswith("."))
        yield Path(folder), folders, sorted(files)


def tail(path: Path, most_bytes: int = 2**16) -> str:
    """The end of a log, or nothing if it is not there."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - most_bytes))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def warnings_of(label: str, xml: Path, in_xml: list[str]) -> list[str]:
    lines = [*in_xml, *tail(xml.with_suffix(".warnings")).splitlines()]
    return [f"{label or xml.name}: {line.strip()}" for line in lines if line.strip()]
