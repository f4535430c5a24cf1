"""One value of an axis over which a test is multiplied."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

Function = Callable[..., Any]
PickDecorators = Callable[[Mapping[str, Any]], Iterable[Any]]
"""Gives a case's decorators, from all of its arguments."""


class Choice(NamedTuple):
    """One value of a `parametrize`, or a combination of such values."""

    name: str
    arguments: Mapping[str, Any]
    decorators: tuple[PickDecorators, ...] = ()
    """Innermost first."""
    function: Function | None = None
    """What to call in the test's place."""
