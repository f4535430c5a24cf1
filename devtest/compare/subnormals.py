"""After `torch.set_flush_denormal(True)`, or a library built with fast math, the CPU takes a subnormal for zero."""

import contextlib
import sys
from collections.abc import Iterator

import torch

_LEAST_NORMAL = sys.float_info.min


def are_flushed() -> bool:
    return _LEAST_NORMAL / 2 == 0


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Suspends flushing on this thread. Enter it only if `are_flushed()`."""
    torch.set_flush_denormal(False)
    try:
        yield
    finally:
        torch.set_flush_denormal(True)
