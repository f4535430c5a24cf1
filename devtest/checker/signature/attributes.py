"""The tensors that a module or another object holds. For one call, the checker's own take their places."""

import contextlib
import enum
import inspect
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from devtest.checker.signature.trees import Slot, filled, named_leaves
from devtest.checker.specs import TensorSpec
from devtest.settings import UsageError

_TORCHS_OWN = set(vars(torch.nn.Module()))
# As in `cache.layers[0].keys`. Further down, an object such as a logger or a fixture leads to the whole program.
_MOST_OBJECTS_DEEP = 4


class _Slots:
    """Stands for the `__dict__` of an object that has `__slots__`."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __iter__(self) -> Iterator[str]:
        members = (x for kind in type(self._owner).__mro__ if "__slots__" in vars(kind) for x in vars(kind).values())
        return (member.__name__ for member in members if isinstance(member, types.MemberDescriptorType))

    def __getitem__(self, key: str) -> Any:
        return getattr(self._owner, key, None)

    def __setitem__(self, key: str, value: Any) -> None:
        object.__setattr__(self._owner, key, value)


Holder = dict[str, Any] | _Slots


@dataclass(frozen=True)
class Attribute:
    holder: Holder
    key: str
    template: Any
    is_registered: bool
    """Whether it is a parameter or a buffer, so that a new value assigned to it is an update."""

    def read(self) -> Any:
        """None if it is gone. The holders of a scripted module have no `get`."""
        return self.holder.get(self.key) if isinstance(self.holder, dict) else self.holder[self.key]


def attributes_of(owner: Any) -> Iterator[tuple[str, Holder, str, bool]]:
    """The path, holder and key of each, and whether it is registered. Those of the objects that it holds follow."""
    level, seen = [("", owner)], {id(owner)}
    for _ in range(_MOST_OBJECTS_DEEP):
        owners, level = level, []
        for prefix, each in owners:
            for path, holder, key, is_registered in _own_attributes(each):
                yield prefix + path, holder, key, is_registered
                with contextlib.suppress(UsageError):  # a container may well lead back to itself
                    for name, inner in list(named_leaves(prefix + path, holder[key], _may_have_attributes)):
                        if id(inner) not in seen:
                            seen.add(id(inner))
                            level.append((f"{name}.", inner))


def _may_have_attributes(value: Any) -> bool:
    if callable(value):
        return isinstance(value, torch.nn.Module)
    has_room = hasattr(type(value), "__slots__") or bool(type(value).__dictoffset__)
    return has_room and not (inspect.ismodule(value) or isinstance(value, enum.Enum | torch.Tensor | TensorSpec))


def _own_attributes(owner: Any) -> Iterator[tuple[str, Holder, str, bool]]:
    if isinstance(owner, torch.nn.Module):
        for prefix, module in owner.named_modules():
            # An RNN's list of weights follows its parameters by itself.
            others = [key for key in vars(module) if key not in _TORCHS_OWN and key != "_flat_weights"]
            holders: list[tuple[Any, Any]] = [(x, x.keys()) for x in (module._parameters, module._buffers)]
            for holder, keys in [*holders, (vars(module), others)]:
                for key in keys:
                    yield f"{prefix}.{key}".lstrip("."), holder, key, holder is not vars(module)
    elif _may_have_attributes(owner):
        for holder in (getattr(owner, "__dict__", {}), _Slots(owner)):
            yield from ((key, holder, key, False) for key in list(holder))


def pair_tensors(ours: Mapping[str, torch.Tensor], theirs: Mapping[str, torch.Tensor]) -> dict[str, str]:
    """Which tensor of one module each tensor of another stands for: by name, by value, or in order by shape."""
    tests: tuple[Callable[[str, str], bool], ...] = (
        lambda our, their: our == their,
        lambda our, their: our.rpartition(".")[2] == their.rpartition(".")[2] and _are_equal(ours[our], theirs[their]),
        lambda our, their: _are_equal(ours[our], theirs[their]),
        lambda our, their: all(isinstance(x, torch.nn.Parameter) for x in (ours[our], theirs[their])),
    )
    pairs: dict[str, str] = {}
    for matches in tests:
        for their in [name for name in theirs if name not in pairs]:
            free = (our for our in ours if our not in pairs.values() and ours[our].shape == theirs[their].shape)
            if match := next((our for our in free if matches(our, their)), None):
                pairs[their] = match
    our_rest, their_rest = _other_parameters(ours, pairs.values()), _other_parameters(theirs, pairs)
    if our_rest and their_rest:
        raise UsageError(
            f"the operator has the parameters {our_rest}, but the reference has {their_rest}. "
            "Give them the same shapes, or write the reference as a function that reads the operator's."
        )
    return pairs


def _other_parameters(tensors: Mapping[str, torch.Tensor], paired: Iterable[str]) -> str:
    taken = {id(tensors[name]) for name in paired}
    rest = {name: x for name, x in tensors.items() if isinstance(x, torch.nn.Parameter) and id(x) not in taken}
    return ", ".join(f"{name} {tuple(x.shape)}" for name, x in rest.items())


def _are_equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.is_floating_point() == other.is_floating_point() and torch.equal(one, other.to(one))


@contextlib.contextmanager
def swapped_in(attributes: Sequence[Attribute], values: Mapping[str, Any]) -> Iterator[None]:
    """In place, so that a reference which reads `module.weight` gets the same weight as the operator."""
    before = [each.read() for each in attributes]
    try:
        for each in attributes:
            each.holder[each.key] = filled(each.template, values)
        yield
        for each in attributes:
            if each.is_registered and isinstance(each.template, Slot):
                given, now = values[each.template.name], each.read()
                if now is not given and isinstance(now, torch.Tensor) and now.shape == given.shape:
                    given.data.copy_(now.detach())
    finally:
        for each, value in zip(attributes, before, strict=True):
            each.holder[each.key] = value
