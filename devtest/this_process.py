"""What a runner has arranged in this process, and what is running in it: the state that the lower layers read."""

import functools
import gc

is_selection_deferred = False
"""The runner wants to see every case before it applies the device and dtype flags."""

is_supervised = False
"""A supervisor blames a crash on its case, and starts a fresh process for each `@isolated` one."""

crash_log = 2
"""The file descriptor that gets the stack of a case that ends its process."""

running_case: str | None = None
"""`Class.test` while a devtest case runs."""

running_device: str | None = None

_properties: dict[str, str] = {}


def record_property(name: str, value: object) -> None:
    """Adds a JUnit property to the running case. Outside a case it does nothing."""
    if running_case:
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
