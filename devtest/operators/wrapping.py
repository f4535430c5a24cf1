"""Changes a check: its arguments, or what happens around the operator and the reference."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch

from devtest.checker.call import Call
from devtest.checker.check import Check
from devtest.checker.execution.harness import Harness
from devtest.checker.results import Bug, CheckFailure
from devtest.checker.signature.trees import leaves
from devtest.checker.specs import Given, TensorSpec

Function = Callable[..., Any]


def with_call(check: Check, **changes: Any) -> Check:
    return dataclasses.replace(check, call=dataclasses.replace(check.call, **changes))


def flattened(check: Check) -> Check:
    """With functions that take each tensor by its flat name, and with what the reference updates marked as written."""
    call = Harness(check.call, check.options, check.seed).call if check.call.given else check.call
    return dataclasses.replace(check, call=call.flattened())


def tensors_of(call: Call) -> dict[str, TensorSpec]:
    """Those that the operator gets: not the parameters of a module that is its reference."""
    return {name: spec for name, spec in call.specs.items() if not (isinstance(spec, Given) and spec.is_reference_only)}


def with_both(check: Check, wrap: Callable[[Function], Function]) -> Check:
    """Wraps the operator and the reference alike."""
    reference = check.call.reference
    return with_call(check, op=wrap(check.call.op), reference=reference and wrap(reference))


def frozen(check: Check, names: Collection[str] | None = None) -> Check:
    """These inputs, or all, no longer require grad."""
    call = check.call
    names = call.differentiated if names is None else names
    specs = {name: dataclasses.replace(call.inputs[name], requires_grad=False) for name in names}
    tolerance = check.options.tolerance
    if isinstance(tolerance, Mapping):
        tolerance = {name: each for name, each in tolerance.items() if name.removesuffix(".grad") not in specs}
    options = dataclasses.replace(check.options, tolerance=tolerance)
    return dataclasses.replace(with_call(check, arguments={**call.arguments, **specs}), options=options)


def on_copies(
    call: Call,
    function: Function,
    copy: Callable[[str, torch.Tensor], torch.Tensor],
    copy_back: Callable[[torch.Tensor], torch.Tensor] = lambda tensor: tensor,
) -> Function:
    """Gives `function` other tensors than the Checker's, and brings back what it writes and returns."""

    def wrapper(**arguments: Any) -> list[Any]:
        copies = {name: copy(name, value) for name, value in arguments.items() if name in call.specs}
        originals = {id(tensor): arguments[name] for name, tensor in copies.items()}
        returned = list(leaves(function(**arguments | copies)))
        for name in call.written.keys() & copies.keys():
            if copies[name] is not arguments[name]:
                arguments[name].copy_(copy_back(copies[name]))
        return [
            originals[id(each)] if id(each) in originals else copy_back(each) if torch.is_tensor(each) else each
            for each in returned
        ]

    return wrapper


def rename(failure: CheckFailure, bug: Bug, text: str) -> None:
    """Keeps a failure's first symptom and its facts, where an aspect knows the cause better than the Checker."""
    diagnosis, start, facts = str(failure).partition("\n  call:")
    failure.kind = bug
    failure.args = ("\n".join([bug.value, *diagnosis.splitlines()[1:2], text]) + start + facts,)
