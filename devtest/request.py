"""A run as a value: all that another process needs to load the same files and run their cases."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from devtest.results import CaseId
from devtest.settings import Settings


class Script(NamedTuple):
    """How to run a file as `__main__`, up to its call of `run_tests()`."""

    argv: tuple[str, ...]
    module: str | None = None
    """Its name, if it was started with `python -m`."""


class Rank(NamedTuple):
    """One of the processes that run a case together. An `isolated` case has one."""

    number: int
    world_size: int
    gpus: tuple[int, ...] = ()
    """The indices of those that it may use, its own first."""


@dataclass(frozen=True)
class Request:
    files: tuple[str, ...]
    """Python files, or one googletest program."""
    settings: Settings
    arguments: tuple[str, ...] = ()
    """What is left of the command line without devtest's flags: the files' own flags, and names of cases."""
    script: Script | None = None
    pytest_options: Mapping[str, object] | None = None
    """Those of the pytest session that the files come from, if they do."""
    rank: Rank | None = None
    """If it is set, the worker chooses no cases: it is sent one `Order` at a time."""
    folder: str = field(default_factory=os.getcwd)
    import_path: tuple[str, ...] = field(default_factory=lambda: tuple(sys.path))


class Order(NamedTuple):
    """Asks a rank to run one case."""

    case: CaseId
    seed: int
    """The run's."""
    meeting_place: Path | None
    """An empty folder through which the ranks find each other, if the case wants a process group."""
