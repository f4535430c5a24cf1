"""A call's arguments as the user gave them, and as the flat list that the rest of the checker works on."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from devtest.checker.signature import names, trees
from devtest.checker.signature.attributes import Attribute, attributes_of, pair_tensors, swapped_in
from devtest.checker.signature.trees import ABSENT, Slot
from devtest.checker.specs import Algorithm, Given, Input, TensorSpec, can_be_guarded
from devtest.settings import UsageError

POSITIONAL = "*"
"""In a dict of arguments, the key of the positional ones."""
SAVED = "**"
"""The key of values from a failed check, by flat name, which replace those of a module or another object."""

Bound = tuple[list[Any], dict[str, Any]]


@dataclass(frozen=True)
class Signature:
    templates: Mapping[str, Any]
    """Each argument by name, with a `Slot` for each leaf."""
    positional: int = 0
    """How many of the first arguments are passed by position."""
    op_attributes: Sequence[Attribute] = ()
    reference_attributes: Sequence[Attribute] = ()
    has_reference_module: bool = False

    @property
    def is_flat(self) -> bool:
        """Whether each flat argument is a keyword of its own."""
        are_slots = all(template == Slot(name) for name, template in self.templates.items())
        return are_slots and not self.positional and not self.reference_attributes

    def nested(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name, in their own structure. One that `values` has nothing of is left out."""
        arguments = {name: trees.filled(template, values) for name, template in self.templates.items()}
        return {name: value for name, value in arguments.items() if value is not ABSENT}

    def by_name(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """What `constraint` and `verify` get: the arguments, and beside them the tensors of modules."""
        placed = {slot.name for slot in trees.leaves(self.templates)}
        return self.nested(values) | {name: value for name, value in values.items() if name not in placed}

    def flattened(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Undoes `by_name`."""
        pairs = (trees.read_back(self.templates.get(name, Slot(name)), value) for name, value in arguments.items())
        return {name: value for some in pairs for name, value in some}

    def replaced(self, values: Mapping[str, Any], bound: Bound, for_reference: bool) -> dict[str, Any]:
        """Inside `bound`: what a call has put in the place of these values, as by `state["m"] = ...`."""
        by_position, keywords = bound
        passed = [name for name in self.nested(values) if name not in keywords]
        pairs = list(self.flattened(dict(zip(passed, by_position, strict=True)) | keywords).items())
        for each in self.reference_attributes if for_reference else self.op_attributes:
            pairs += trees.read_back(each.template, each.read())
        return {name: now for name, now in pairs if name in values and now is not values[name]}

    @contextlib.contextmanager
    def bound(self, values: Mapping[str, Any], for_reference: bool) -> Iterator[Bound]:
        keywords = self.nested(values)
        by_position = [keywords.pop(name) for name in list(self.templates)[: self.positional] if name in keywords]
        with swapped_in(self.reference_attributes if for_reference else self.op_attributes, values):
            yield by_position, keywords


def _is_data(leaf: Any) -> bool:
    return isinstance(leaf, TensorSpec | Algorithm | torch.Tensor | np.ndarray) or _is_spec_class(leaf)


def _is_spec_class(leaf: Any) -> bool:
    return isinstance(leaf, type) and issubclass(leaf, TensorSpec)


def _is_state(leaf: Any) -> bool:
    """One that autograd computed is left over from an earlier call, which the next replaces."""
    return isinstance(leaf, Input) or (can_be_guarded(leaf) and leaf.is_leaf)


def _holds_state(value: Any) -> bool:
    with contextlib.suppress(UsageError):  # an attribute may well lead back to its owner
        return any(map(_is_state, list(trees.leaves(value))))
    return False


def _is_wanted(leaf: Any) -> bool:
    return _is_data(leaf) or any(_holds_state(holder[key]) for _, holder, key, _ in attributes_of(leaf))


def _tensors_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    held = {path: holder[key] for path, holder, key, _ in attributes_of(module)}
    return {path: value for path, value in held.items() if isinstance(value, torch.Tensor) and _is_state(value)}


class _Flattener:
    def __init__(self, taken: set[str]) -> None:
        self.arguments: dict[str, Any] = {}
        self.attributes: list[Attribute] = []
        self.slots: dict[int, Slot] = {}
        """By the tensor's id. One that is passed twice, such as a tied weight, stays one tensor."""
        self._owners: set[int] = set()
        self._taken = taken

    def add(self, name: str, value: Any) -> Any:
        return trees.template_of(name, value, _is_wanted, self._add_argument)

    def _add_argument(self, name: str, value: Any) -> Slot:
        slot = self._add_leaf(name, value, stays_on_its_device=True)
        self.add_attributes(f"{name}.", value)
        return slot

    def _add_leaf(self, name: str, value: Any, stays_on_its_device: bool) -> Slot:
        if _is_spec_class(value):
            raise UsageError(f"{name}={value.__name__} lacks its arguments: write {value.__name__}(...).")
        if can_be_guarded(value):
            if id(value) in self.slots:
                return self.slots[id(value)]
            self.slots[id(value)], value = Slot(name), Given.copy_of(value, stays_on_its_device)
        self.arguments[name] = value
        return Slot(name)

    def add_attributes(self, prefix: str, owner: Any) -> None:
        if id(owner) in self._owners:
            return
        self._owners.add(id(owner))
        for path, holder, key, is_registered in attributes_of(owner):
            if torch.nn.parameter.is_lazy(holder[key]):
                raise UsageError(f"{prefix}{path} has no shape yet. Call a lazy module once before it is checked.")
            if _holds_state(holder[key]):
                name = f"self.{path}" if prefix + path in self._taken else prefix + path
                slot_for = functools.partial(self._add_leaf, stays_on_its_device=not is_registered)
                template = trees.template_of(name, holder[key], _is_state, slot_for)
                self.attributes.append(Attribute(holder, key, template, is_registered))


def _argument_names(op: Any, reference: Any, given: Sequence[Any], keywords: Mapping[str, Any]) -> list[str]:
    """The reference lends its names to an operator that tells none, as torch's built-in functions do."""
    own = names.positional_names(op, len(given))
    lent = iter([] if own else names.positional_names(reference, len(given)))
    for index, value in list(enumerate(given))[len(own) :]:
        is_shared = isinstance(value, Input) or not isinstance(value, TensorSpec | Algorithm)
        name = next(lent, None) if is_shared else None
        own.append(name if name and name not in keywords else f"args[{index}]")
    for name in keywords.keys() & own:
        raise UsageError(f"{name} is given twice, by position and by keyword.")
    return own


def flatten(op: Any, reference: Any, arguments: Mapping[str, Any]) -> tuple[Signature, dict[str, Any]]:
    """The signature, and the flat arguments: specs, algorithms and plain values, each named by its path."""
    keywords = dict(arguments)
    by_position, saved = keywords.pop(POSITIONAL, ()), keywords.pop(SAVED, {})
    named = dict(zip(_argument_names(op, reference, by_position, keywords), by_position, strict=True)) | keywords
    flattener = _Flattener(set(named))
    templates = {name: flattener.add(name, value) for name, value in named.items()}
    ours, theirs = names.module_of(op), names.module_of(reference)
    if ours is not None:
        flattener.add_attributes("", ours)
    op_attributes, op_names = tuple(flattener.attributes), set(flattener.arguments)
    if theirs is not None:
        our_tensors, their_tensors = {} if ours is None else _tensors_of(ours), _tensors_of(theirs)
        for their, our in pair_tensors(our_tensors, their_tensors).items():
            flattener.slots[id(their_tensors[their])] = flattener.slots[id(our_tensors[our])]
        flattener.add_attributes("reference.", theirs)
    flat = flattener.arguments
    # Gradients are on as they would be in a plain call, or if a spec asks for the backward pass.
    with_gradients = torch.is_grad_enabled() or any(
        isinstance(spec, Input) and not isinstance(spec, Given) and spec.requires_grad for spec in flat.values()
    )
    for name, spec in flat.items():
        if isinstance(spec, Given):
            flat[name] = dataclasses.replace(
                spec,
                data=saved.get(name, spec.data),
                requires_grad=spec.requires_grad and with_gradients and name in op_names,
                is_reference_only=name not in op_names,
            )
        elif name in saved and isinstance(spec, Input):
            flat[name] = dataclasses.replace(spec, data=saved[name])
    signature = Signature(templates, len(by_position), op_attributes, tuple(flattener.attributes), theirs is not None)
    return signature, flat
