"""Which value that the operator returns goes with which of the reference's: by key if both have keys, else in order."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from devtest.checker.signature.attributes import attributes_of
from devtest.checker.signature.trees import Keys, keyed_leaves


class Item(NamedTuple):
    keys: Keys
    value: Any


@dataclass(frozen=True)
class Place:
    """Where one result stands in what the reference returns."""

    keys: Keys
    is_none: bool
    requires_grad: bool


Outline = Mapping[str, Place]
"""By the name of the result."""


def items_of(returned: Any, outer: Keys = ()) -> Iterator[Item]:
    """In order. A nested tensor, or an object that holds or yields tensors, counts as those."""
    for keys, leaf in keyed_leaves(returned, outer):
        if isinstance(leaf, Iterator) or (isinstance(leaf, torch.Tensor) and leaf.is_nested):
            yield from items_of(list(leaf if isinstance(leaf, Iterator) else leaf.unbind()), keys)
            continue
        held = () if callable(leaf) else attributes_of(leaf)
        inner = (Item(*x) for path, holder, key, _ in held for x in keyed_leaves(holder[key], (*keys, path)))
        yield from [item for item in inner if isinstance(item.value, torch.Tensor)] or [Item(keys, leaf)]


def in_order_of(wanted: Sequence[Keys], items: Sequence[Item]) -> list[Item] | None:
    """Takes as many items as are wanted. None if both sides have keys, and those differ."""
    found = [item.keys for item in items]
    if not any(wanted) or not any(found):
        return list(items)
    if collections.Counter(found) != collections.Counter(wanted):
        return None
    waiting = collections.defaultdict(list)
    for item in reversed(items):
        waiting[item.keys].append(item)
    return [waiting[keys].pop() for keys in wanted]


def with_arguments_first(arguments: Sequence[Keys], items: Sequence[Item]) -> list[Item]:
    """Moves forward the item for each argument, if all have one whose keys end like the argument's."""
    first, rest = [], list(items)
    for keys in arguments:
        fitting = [place for place, item in enumerate(rest) if item.keys and keys[-len(item.keys) :] == item.keys]
        if not fitting:
            return list(items)
        first.append(rest.pop(max(fitting, key=lambda place: len(rest[place].keys))))
    return first + rest
