"""The list of rebuilt bugs."""

from collections.abc import Callable
from dataclasses import dataclass

from devtest import Operator


@dataclass(frozen=True)
class RealBug:
    address: str
    declare: Callable[[bool], Operator]
    """Makes the declaration, of the fixed twin if its argument is true. Only the kernel differs between the two."""
    found_by: str | None
    """The case that fails, such as "sizes". None for a bug that is missed."""
    needs_gpu: bool
    """Whether the bug can only show on a GPU. Its fixed twin still runs on the CPU."""
    held_back: bool
    """Whether it was gathered after the aspects were written."""


CRASH = "a crash"
"""For a bug that writes so far out of bounds that it ends the process. That fails its case, with no name."""

REAL_BUGS: dict[str, RealBug] = {}


def real_bug(address, found_by, needs_gpu=False, held_back=False):
    def register(declare):
        REAL_BUGS[declare.__name__] = RealBug(f"https://github.com/{address}", declare, found_by, needs_gpu, held_back)
        return declare

    return register
