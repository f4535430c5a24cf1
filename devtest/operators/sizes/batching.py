"""Finds which size is a batch, so that a huge call can be made of copies of a small one and judged as that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from devtest.checker.call import Call, Tensors
from devtest.checker.check import Check
from devtest.checker.elements import wide, widened
from devtest.checker.execution.harness import Harness
from devtest.checker.reference import for_reference
from devtest.checker.signature.trees import leaves
from devtest.checker.specs import Workspace
from devtest.operators import wrapping
from devtest.operators.sizes.choices import Sizes
from devtest.operators.sizes.search import SizeSearch

_TRIAL_COPIES = 3
# The function of the arguments makes such data on the CPU, at the full size.
_MOST_GIVEN_ELEMENTS = 2**26


@dataclass(frozen=True)
class Batch:
    search: SizeSearch
    name: str
    sizes: Sizes
    check: Check
    """Of one copy."""
    axes: Mapping[str, int]
    """The axis along which each argument grows, if it does."""
    indices: Mapping[str, int]
    """The inputs that point into the batch, as a block table does into a cache, and their `high` in one copy."""
    result_shapes: list[torch.Size]
    result_bytes: int

    @property
    def largest(self) -> int:
        """The most elements that a tensor which grows has in one copy."""
        shapes = [*(self.check.call.specs[name].shape for name in self.axes), *self.result_shapes]
        return max(map(math.prod, shapes))

    @property
    def bytes(self) -> int:
        specs = (self.check.call.specs[name] for name in self.axes)
        return self.result_bytes + sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in specs)

    def whole_call(self, copies: int) -> Call | None:
        length = copies * self.sizes[self.name]
        specs = (self.check.call.specs[name] for name in self.axes)
        given = [spec for spec in specs if any(getattr(spec, each, None) is not None for each in ("data", "defined"))]
        if copies * sum(math.prod(spec.shape) for spec in given) > _MOST_GIVEN_ELEMENTS:
            return None
        if any(
            copies * high > torch.iinfo(self.check.call.inputs[name].dtype).max for name, high in self.indices.items()
        ):
            return None
        is_allowed = length in self.search.declaration.sizes[self.name].allowed
        check = self.search.check_at({**self.sizes, self.name: length}) if is_allowed else None
        return check.call if check else None

    def repeated(self, copies: int) -> Check | None:
        """The check of one copy, in which the operator really runs on all of them."""
        if (whole := self.whole_call(copies)) is None:
            return None
        return wrapping.with_call(self.check, op=self.repeating(self.check.call.op, whole, copies))

    def repeating(self, function: wrapping.Function, whole: Call, copies: int) -> wrapping.Function:
        def repeat(name: str, tensor: torch.Tensor) -> torch.Tensor:
            if isinstance(spec := whole.specs[name], Workspace):
                return tensor.new_empty(spec.shape)
            if name in self.indices:
                tensor = torch.where(tensor >= 0, tensor + (copies - 1) * self.indices[name], tensor)
            if name not in self.axes:
                return tensor
            repeated = tensor.repeat([copies if axis == self.axes[name] else 1 for axis in range(tensor.ndim)])
            if (strides := spec.placement(spec.plain_layout).strides) == repeated.stride() or 0 in strides:
                return repeated
            return repeated.new_empty_strided(repeated.shape, strides).copy_(repeated)

        def one_copy(tensor: torch.Tensor) -> torch.Tensor:
            """Every other row comes from the last copy, and the rest from all along. Indices lead only to the last."""
            if (axis := self._long_axis(tensor.shape, copies)) is None:
                return tensor
            rows = torch.arange(tensor.shape[axis] // copies, device=tensor.device)
            sources = torch.where((rows % 2 == 0) | bool(self.indices), copies - 1, rows * copies // len(rows))
            return tensor.index_select(axis, sources * len(rows) + rows)

        def call(**arguments: Any) -> Any:
            return function(**arguments | {name: value for name, value in whole.plain.items() if name in arguments})

        return wrapping.on_copies(self.check.call, call, repeat, one_copy)

    def _long_axis(self, shape: torch.Size, copies: int) -> int | None:
        singles = [*self.result_shapes, *(self.check.call.specs[name].shape for name in self.axes)]
        return next((axis for single in singles if (axis := _grown_axis(single, shape, copies)) is not None), None)


def _grown_axis(single: Any, whole: Any, copies: int) -> int | None:
    if len(single) != len(whole):
        return None
    changed = [axis for axis, (one, other) in enumerate(zip(single, whole, strict=True)) if one != other]
    return changed[0] if len(changed) == 1 and whole[changed[0]] == copies * single[changed[0]] else None


def find(search: SizeSearch, sizes: Sizes, name: str, length: int) -> Batch | None:
    """A batch of about this length, if the reference gives the same on several copies of it as on one."""
    if not (verdict := search.near(sizes, name, length)).passed:
        return None
    check = search.check_at(verdict.sizes)
    trial = search.check_at({**verdict.sizes, name: _TRIAL_COPIES * verdict.sizes[name]})
    if not (check and trial and check.call.reference and check.call.specs.keys() == trial.call.specs.keys()):
        return None
    check, axes = wrapping.flattened(check), {}
    for each, spec in check.call.specs.items():
        if not isinstance(spec, Workspace) and (shape := trial.call.specs[each].shape) != spec.shape:
            if (axis := _grown_axis(spec.shape, shape, _TRIAL_COPIES)) is None:
                return None
            axes[each] = axis
    highs = {each: (spec.high, trial.call.inputs[each].high) for each, spec in check.call.inputs.items()}
    indices = {
        each: int(one)
        for each, (one, several) in highs.items()
        if one and several == _TRIAL_COPIES * one and check.call.inputs[each].dtype in (torch.int32, torch.int64)
    }
    first = Harness(check.call, check.options, check.seed).first
    results = [x for each, x in first.forward_answers.items() if each not in check.call.written]
    size = max((spec.dtype.itemsize for spec in check.call.specs.values() if spec.dtype.is_floating_point), default=8)
    batch = Batch(
        search,
        name,
        verdict.sizes,
        check,
        axes,
        indices,
        [x.shape for x in results],
        size * sum(x.numel() for x in results),
    )
    return batch if axes and _repeats_agree(batch, trial.call, first.inputs) else None


def _repeats_agree(batch: Batch, whole: Call, inputs: Tensors) -> bool:
    call = batch.check.call
    assert call.reference is not None

    def outcome(function: wrapping.Function) -> list[torch.Tensor]:
        given = for_reference(call, {name: widened(inputs[name], call.reference_device) for name in call.inputs})
        sources = [given[name].requires_grad_() for name in call.differentiated]
        with torch.enable_grad():
            returned = function(**{name: tensor.clone() for name, tensor in given.items()}, **call.plain)
            results = [each for each in leaves(returned) if torch.is_tensor(each)]
            if losses := [each.abs().square().sum() for each in results if each.requires_grad]:
                results += torch.autograd.grad(losses, sources, materialize_grads=True)
        return results

    try:
        one, several = outcome(call.reference), outcome(batch.repeating(call.reference, whole, _TRIAL_COPIES))
    except (ArithmeticError, LookupError, RuntimeError, ValueError):
        return False
    return len(one) == len(several) > 0 and all(
        a.shape == b.shape and torch.allclose(wide(a), wide(b), 1e-4, 1e-6) for a, b in zip(one, several, strict=True)
    )
