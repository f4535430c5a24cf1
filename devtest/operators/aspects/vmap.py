"""Under `torch.vmap`, each member of a batch agrees with the plain call."""

from collections.abc import Collection
from typing import Any

import torch

from devtest.checker.call import Call
from devtest.checker.check import Check
from devtest.checker.execution.harness import Harness
from devtest.checker.memory.layouts import CONTIGUOUS
from devtest.checker.signature.trees import leaves
from devtest.operators import wrapping
from devtest.operators.declaration import Declaration
from devtest.operators.tester import Aspect, Tester


def _run(tester: Tester) -> None:
    __tracebackhide__ = True
    check = wrapping.frozen(tester.check_at(tester.sizes.right_around(33)[0]))
    call, first, specs = check.call, next(iter(check.call.inputs)), wrapping.tensors_of(check.call)
    # A tensor that must have another layout is shared by the members, as a module's parameters are.
    names = [name for name, spec in specs.items() if spec.plain_layout == CONTIGUOUS and name not in call.given]
    if first not in names or not call.written.keys() <= set(names):
        tester.leave_out("all of it", "a tensor that would be batched has a layout of its own")
        return
    tries = [("every tensor", names, 0)]
    if not any(specs[name].layouts for name in names):
        tries.append(("every tensor, on its last axis,", names, -1))
    # An input alone is valid only if nothing ties it to the others.
    if len(call.inputs) > 1 and not check.options.constraint:
        tries.append((f"only {first}", [first, *call.written], 0))
    # torch prints that its loop over the batch is slow, past Python's filters.
    set_warning = torch._C._functorch._set_vmap_fallback_warning_enabled  # type: ignore[attr-defined]
    set_warning(False)
    try:
        for words, batched, axis in tries:
            tester.attempt(f"{words} batched", _batched(check, batched, axis), any_error_refuses=True)
    finally:
        set_warning(True)


def _batched(check: Check, names: Collection[str], axis: int) -> Check:
    """The Checker's arguments are the middle one of three members."""
    call = check.call
    others = Harness(call, check.options, check.seed + 1).first.inputs

    def batch(name: str, tensor: torch.Tensor) -> torch.Tensor:
        other = others[name].to(tensor.device) if name in others else tensor
        return torch.stack([other, tensor, other], axis) if name in names else tensor

    def mapped(**arguments: Any) -> list[torch.Tensor]:
        given = {name: arguments[name] for name in names}
        handed_back: dict[int, str] = {}

        def member(tensors: dict[str, torch.Tensor]) -> list[torch.Tensor]:
            results = [each for each in leaves(call.op(**arguments | tensors)) if torch.is_tensor(each)]
            handed_back.update({k: name for k, x in enumerate(results) for name in names if x is tensors[name]})
            return results

        results = torch.vmap(member, axis, axis)(given)
        return [given[handed_back[place]] if place in handed_back else each for place, each in enumerate(results)]

    return wrapping.with_call(check, op=wrapping.on_copies(call, mapped, batch, lambda tensor: tensor.select(axis, 1)))


def _why_not(declaration: Declaration, call: Call, device: str) -> str | None:
    return None if call.inputs else "it has no input to batch"


ASPECT = Aspect("vmap", _run, _why_not)
