"""The values that a declaration allows for each size."""

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from devtest.settings import UsageError

Sizes = Mapping[str, Any]
"""One value for each size."""

_ANY = range(2**62)
_TYPICAL_IN_A_RANGE = 64
# A range with no more values is tried whole, as a list is.
_SHORT = 8


@dataclass(frozen=True)
class Size:
    typical: Any
    allowed: Sequence[Any]

    @property
    def is_length(self) -> bool:
        """Whether its values are too many to try them all."""
        return isinstance(self.allowed, range)

    def at_least(self, value: int) -> int | None:
        """The nearest that a length allows."""
        place = bisect.bisect_left(self.allowed, value)
        return self.allowed[place] if place < len(self.allowed) else None

    @property
    def greatest(self) -> int | None:
        """The end of a range that was declared."""
        return None if self.allowed is _ANY else self.allowed[-1]


def parse_size(name: str, given: Any) -> Size:
    if hasattr(given, "__index__") and not isinstance(given, bool) and given >= 0:
        return Size(int(given), _ANY)
    if isinstance(given, range) and len(given) > _SHORT:
        rising = given if given.step > 0 else given[::-1]
        return Size(Size(0, rising).at_least(_TYPICAL_IN_A_RANGE) or rising[-1], rising)
    if isinstance(given, list | range) and given:
        return Size(given[0], list(given))
    raise UsageError(
        f"the size {name} is {given!r}. Give its typical value as an int, such as {name}=4096, or all that it may be "
        f"as a list or a range, such as {name}=[64, 128] or {name}=range(8, 8193, 8)."
    )


def describe(sizes: Sizes) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in sizes.items())
