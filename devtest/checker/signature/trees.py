"""Takes lists, tuples, dicts and dataclasses apart, and puts them together with other leaves."""

import collections
import copy
import dataclasses
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from devtest.checker.specs import Algorithm, TensorSpec
from devtest.settings import UsageError

_DEEPEST = 64
ABSENT = object()

Keys = tuple[Any, ...]
"""The keys and field names that lead to a leaf. Places in a list or a tuple are not among them."""

_Route = tuple[tuple[Any, Any], ...]
_SEQUENCES = (list, tuple, collections.deque)


@dataclass(frozen=True)
class Slot:
    """Stands in a template for the flat argument of this name."""

    name: str


def _has_fields(value: Any) -> bool:
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type | TensorSpec | Algorithm | Slot)
    return isinstance(value, types.SimpleNamespace) or (is_record and not callable(value))


def _children(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, _SEQUENCES):
        return dict(enumerate(value))
    if isinstance(value, types.SimpleNamespace):
        return vars(value)
    if _has_fields(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def _path(name: str, parent: Any, key: Any) -> str:
    if isinstance(parent, tuple) and hasattr(parent, "_fields"):
        return f"{name}.{parent._fields[key]}"
    return f"{name}.{key}" if _has_fields(parent) else f"{name}[{key!r}]"


def _rebuilt(like: Any, children: Mapping[Any, Any]) -> Any:
    if isinstance(like, list | tuple):
        return like._make(children.values()) if hasattr(like, "_make") else type(like)(children.values())
    if isinstance(like, Mapping) and not isinstance(like, dict):
        return dict(children)
    made = copy.copy(like)
    for key, child in children.items():
        if isinstance(made, dict | collections.deque):
            made[key] = child
        else:
            object.__setattr__(made, key, child)  # a frozen dataclass too
    return made


def _walk(value: Any, route: _Route = ()) -> Iterator[tuple[_Route, Any]]:
    """Each leaf, with each container on the way to it and the key that was taken there."""
    if len(route) > _DEEPEST:
        raise UsageError(f"an argument or result holds itself, or is nested more than {_DEEPEST} deep.")
    if (children := _children(value)) is None:
        yield route, value
    else:
        for key, child in children.items():
            yield from _walk(child, (*route, (value, key)))


def leaves(value: Any) -> Iterator[Any]:
    return (leaf for _, leaf in _walk(value))


def keyed_leaves(value: Any, outer: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    for route, leaf in _walk(value):
        yield (*outer, *(key for parent, key in route if not isinstance(parent, _SEQUENCES))), leaf


def named_leaves(name: str, value: Any, is_wanted: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
    for route, leaf in _walk(value):
        if is_wanted(leaf):
            yield name + "".join(_path("", parent, key) for parent, key in route), leaf


def template_of(name: str, value: Any, is_wanted: Callable[[Any], bool], slot_for: Callable[[str, Any], Slot]) -> Any:
    """`value` with a slot for each leaf. A container that holds nothing wanted counts as one leaf."""
    if (children := _children(value)) is None or not any(map(is_wanted, list(leaves(value)))):
        return slot_for(name, value)
    return _rebuilt(
        value, {key: template_of(_path(name, value, key), x, is_wanted, slot_for) for key, x in children.items()}
    )


def filled(template: Any, values: Mapping[str, Any]) -> Any:
    """A slot that has no value becomes None. If none has one, the whole is ABSENT."""
    if isinstance(template, Slot):
        return values.get(template.name, ABSENT)
    children = {key: filled(child, values) for key, child in (_children(template) or {}).items()}
    if all(child is ABSENT for child in children.values()):
        return ABSENT
    return _rebuilt(template, {key: None if child is ABSENT else child for key, child in children.items()})


def read_back(template: Any, value: Any) -> Iterator[tuple[str, Any]]:
    """What `value` holds in the place of each slot."""
    if isinstance(template, Slot):
        yield template.name, value
        return
    children = _children(value) or {}
    for key, child in (_children(template) or {}).items():
        if key in children:
            yield from read_back(child, children[key])
