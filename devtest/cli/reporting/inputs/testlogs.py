"""How Bazel lays out its test logs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath

LINK = "bazel-testlogs"

_SHARD_OR_RUN = re.compile(r"(shard_\d+_of_\d+)?_?(run_\d+_of_\d+)?")
_HOLD_NO_RESULTS = ("test.outputs", "test.outputs_manifest", "test_attempts", ".git", ".hg")
# Of a virtual environment and of a cache. XML in there is some package's sample.
_MARKERS = frozenset(["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"])
# Bazel's TestResultData, a protocol buffer, starts with `cachable` and then `test_passed`.
_STATUS_OF_A_FAILURE = re.compile(rb"(\x08.)?\x10\x00")


def output_base_of(logs: Path) -> Path | None:
    """None unless `logs` is, or links to, a folder that Bazel itself writes."""
    real = logs.resolve()
    return real.parents[4] if real.match("*/execroot/*/bazel-out/*/testlogs") else None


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
    counts = (("shard", shard, shards), ("run", run, runs))
    return folder_of(label) / "_".join(f"{name}_{index}_of_{count}" for name, index, count in counts if count > 1)


def xml_of(label: str, shard: int, shards: int, run: int, runs: int, earlier_attempt: int | None) -> PurePath:
    name = f"test_attempts/attempt_{earlier_attempt}.xml" if earlier_attempt else "test.xml"
    return folder_of_run(label, shard, shards, run, runs) / name


def walk(top: Path, problems: list[str]) -> Iterator[tuple[Path, list[str], list[str]]]:
    """As `os.walk`, in order, and past folders that hold no results. Adds to `problems` what it cannot list."""

    def complain(error: OSError) -> None:
        problems.append(f"{error.filename} cannot be listed ({error.strerror}), so results may be missing.")

    visited: set[tuple[int, int]] = set()
    for name, folders, files in os.walk(top, onerror=complain, followlinks=True):
        folder, status = Path(name), os.stat(name)
        identity = status.st_dev, status.st_ino
        if identity in visited or (visited and not _MARKERS.isdisjoint((*files, *folders))):
            folders.clear()
            continue
        visited.add(identity)
        folders[:] = sorted(each for each in folders if _may_hold_results(folder / each))
        yield folder, folders, sorted(files)


def _may_hold_results(folder: Path) -> bool:
    if folder.name in _HOLD_NO_RESULTS:
        return False
    if folder.name == LINK or not folder.is_symlink():
        return True
    leads_upward = folder.parent.resolve().is_relative_to(folder.resolve())
    return not (leads_upward or folder.name.startswith("bazel-"))


def earlier_attempts(xml: Path) -> list[Path]:
    return sorted(xml.parent.glob("test_attempts/attempt_*.xml"))


def has_failed(xml: Path) -> bool:
    """By the note that Bazel leaves beside a test's XML. False if there is none."""
    try:
        return bool(_STATUS_OF_A_FAILURE.match(xml.with_suffix(".cache_status").read_bytes()))
    except OSError:
        return False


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
