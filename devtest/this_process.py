"""Which runner this process has, and which case is running in it: all that the lower layers know of the runner."""

import functools
import gc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from devtest.request import Request


@dataclass(frozen=True)
class Runner:
    name: Literal["devtest", "pytest", "other"] = "other"
    """The first two see every case before they apply the flags. Any other is a unittest loader."""
    request: Request | None = None
    """What devtest's own runner was asked to do."""
    is_supervised: bool = False
    """Whether another process blames a crash on its case."""
    crash_log: int = 2
    """The file descriptor that gets the stack of a case that ends its process."""
    on_run_tests: Callable[[], None] | None = None
    """What `run_tests()` does in a file that a runner has loaded, in place of starting a run."""


class RunningCase(NamedTuple):
    name: str
    """`Class.test`."""
    device: str


runner = Runner()
case: RunningCase | None = None
tell_watcher: Callable[[object], None] | None = None
"""Sends a message to `devtest watch`, if that has started this run."""
_properties: dict[str, str] = {}


def record_property(name: str, value: object) -> None:
    """Adds a JUnit property to the running case. Outside a case it does nothing."""
    if case:
        _properties[name] = str(value)


def take_properties() -> dict[str, str]:
    """Those that were recorded since the last call."""
    taken = _properties.copy()
    _properties.clear()
    return taken


@functools.cache
def import_torch() -> None:
    """Its objects live as long as the process, and each full collection would walk them all while cases are made."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        import torch  # noqa: F401
    finally:
        if was_collecting:
            gc.freeze()
            gc.enable()
