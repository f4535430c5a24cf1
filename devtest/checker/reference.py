"""Calls the reference, and names its answers."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from devtest.checker.call import GRAD, Call, Tensors, as_tensor, returned_values
from devtest.checker.elements import same_bits
from devtest.checker.specs import Updated
from devtest.settings import UsageError


def for_reference(call: Call, values: Tensors) -> dict[str, torch.Tensor]:
    """Widened values as the reference gets them: on its device, and with packed tensors back in their own dtypes."""
    tensors = {name: tensor.to(call.reference_device) for name, tensor in values.items()}
    return tensors | {name: tensors[name].to(x.dtype) for name, x in call.given.items() if not x.is_widened}


def _returned(call: Call, tensors: Tensors) -> Any:
    assert call.reference is not None
    with torch.no_grad(), call.bound({name: tensors[name] for name in call.inputs}, for_reference=True) as arguments:
        return call.reference(*arguments[0], **arguments[1])


def raw_answers(call: Call, tensors: Tensors) -> dict[str, Any]:
    """What it returns for these very tensors, by the name of the output, and not copied."""
    return named_answers(call, _returned(call, tensors), tensors)


def with_updates(call: Call, values: Tensors) -> Call:
    """Marks the given tensors that the reference changes in place."""
    tensors = for_reference(call, values)
    with torch.inference_mode(False):  # or they would have no version
        tensors |= {name: tensors[name].clone() for name in call.given}
    _returned(call, tensors)
    arguments = dict(call.arguments)
    for name, spec in call.given.items():
        # A kernel may write without counting a new version, and an update may leave the same values.
        is_changed = tensors[name]._version or not same_bits(tensors[name].to(values[name]), values[name])
        if is_changed and not spec.is_reference_only:
            arguments[name] = Updated(**{each.name: getattr(spec, each.name) for each in dataclasses.fields(spec)})
    return dataclasses.replace(call, arguments=arguments)


def expected_for(call: Call, values: Tensors) -> dict[str, torch.Tensor | None]:
    """It may overwrite `values`. None stands for an output that it leaves to `verify`."""
    if call.reference is None:
        return {}
    values = for_reference(call, values)
    with torch.enable_grad() if call.upstream else contextlib.nullcontext():
        sources = {name: values[name].detach().requires_grad_() for name in call.differentiated if call.upstream}
        given = {name: sources[name].clone() if name in sources else values[name] for name in call.inputs}
        with call.bound(given, for_reference=True) as (args, kwargs):
            answers = {
                name: as_tensor(x) for name, x in named_answers(call, call.reference(*args, **kwargs), given).items()
            }
            if call.upstream:
                answers |= gradients_of(call, answers, values, sources)
    return {name: None if answer is None else _settled(answer, call.data_device) for name, answer in answers.items()}


def gradients_of(
    call: Call, answers: Mapping[str, torch.Tensor | None], values: Tensors, sources: Tensors
) -> dict[str, torch.Tensor]:
    """Those of `sources`, given the upstream ones among `values`."""
    roots, upstream = call.roots({name: x for name, x in answers.items() if x is not None}, values)
    if not roots:
        raise UsageError(
            f"since {call.differentiated[0]} requires grad, the reference must be written in torch, and "
            "differentiable. To check only the forward pass, turn requires_grad off."
        )
    grads = torch.autograd.grad(roots, list(sources.values()), upstream, materialize_grads=True)
    return {name + GRAD: grad.to_dense() for name, grad in zip(sources, grads, strict=True)}


def named_answers(call: Call, returned: Any, given: Tensors) -> dict[str, Any]:
    described, items = call.described, list(returned_values(returned))
    updated = {name: given[name] for name in call.written if name not in described}
    # As for the operator, a tensor that is changed in place and handed back is no further result.
    items[len(described) :] = [x for x in items[len(described) :] if all(x is not own for own in updated.values())]
    for item in items:
        if item is not None and as_tensor(item) is None:
            raise UsageError(f"the reference must return tensors, arrays or numbers, not a {type(item).__name__}.")
    if len(items) < len(described):
        raise UsageError(
            f"the reference must return what each of {', '.join(described)} must hold, in that order, "
            f"but it returned {len(items)} of them."
        )
    names = [*described, *call.result_names(len(items) - len(described))]
    if isinstance(returned, Mapping) and set(returned) == set(names) and len(returned) == len(items):
        items = [returned[name] for name in names]
    return dict(zip(names, items, strict=True)) | updated


def _settled(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The same values, dense and contiguous."""
    return tensor.detach().to(device).resolve_conj().resolve_neg().contiguous()
