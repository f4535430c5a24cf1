"""Remembers which cases of a file failed, in a small cache beside its bytecode."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from devtest import settings
from devtest.result_files import Kind, ResultFile
from devtest.results import CaseId, Result, Status
from devtest.settings import UsageError

_VERSION = 1
_KIND = Kind("a list of failed cases", b"")

Seeds = dict[tuple[str, str], int]
"""The run's seed with which each failed, by class and name. A name of "" stands for a fixture of that class."""


def _path(file: str) -> Path:
    return Path(file).parent / "__pycache__" / f"{Path(file).name}.last-failed.json"


def _key(case: CaseId) -> tuple[str, str]:
    return case.identity[1:] if case.source else (case.group, "")


def read(file: str) -> Seeds:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(_path(file).read_bytes())
        if stored["version"] == _VERSION:
            return {(group, name): seed for group, name, seed in stored["failed"]}
    return {}


def seed_of(case: CaseId, failed: Seeds) -> int | None:
    """None unless the case failed, or a fixture of its class or its file did."""
    return next((failed[key] for key in (_key(case), (case.group, ""), ("", "")) if key in failed), None)


def update(results: Sequence[Result], is_complete: bool) -> None:
    """A case that this run left out stays as it was, unless the run was complete: then it no longer exists."""
    by_file = defaultdict(list)
    for result in results:
        by_file[result.case.file].append(result)
    for file, of_file in by_file.items():
        bad = [each.case for each in of_file if each.status in (Status.FAILED, Status.ERROR)]
        if not ((before := read(file)) or bad) or not Path(file).is_file():
            continue
        reached = {_key(each.case): each.status is not Status.NOT_RUN for each in of_file}
        reached |= {(each.case.group, ""): True for each in of_file} | {("", ""): True}
        failed = {key: seed for key, seed in before.items() if not reached.get(key, is_complete)}
        failed |= {_key(case): settings.current().seed if case.seed is None else case.seed for case in bad[::-1]}
        # Without it, --test_last_failed runs every case.
        with contextlib.suppress(UsageError):
            text = json.dumps({"version": _VERSION, "failed": [[*key, seed] for key, seed in failed.items()]})
            ResultFile(_path(file), _KIND, "--test_last_failed").write(text)
