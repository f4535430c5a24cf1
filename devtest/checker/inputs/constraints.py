"""Takes values from a user's function, and holds them to their specs."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from devtest.checker.call import Call
from devtest.checker.specs import Input
from devtest.settings import UsageError


class ConstraintFailed(UsageError):
    """The constraint raised an exception."""


def as_input(given: Any, spec: Input, source: str) -> torch.Tensor:
    values = (given if isinstance(given, torch.Tensor) else torch.as_tensor(given, device="cpu")).detach()
    if values.shape != spec.shape:
        raise UsageError(f"{source} has shape {tuple(values.shape)}, but its spec says {spec.shape}.")
    return values.to(spec.dtype).resolve_conj().contiguous()


def constrained(
    constraint: Callable[[dict[str, Any]], Any],
    values: Mapping[str, torch.Tensor],
    call: Call,
) -> dict[str, torch.Tensor]:
    specs, plain = call.inputs, call.plain
    copies = {name: tensor.to(call.reference_device, copy=True) for name, tensor in values.items()}
    arguments = call.signature.by_name({**plain, **copies})
    try:
        returned = constraint(arguments)
    except Exception as error:
        raise ConstraintFailed(f"the constraint raised {type(error).__name__}: {error}") from error
    storages = {tensor.untyped_storage().data_ptr() for tensor in copies.values()}
    if isinstance(returned, Mapping):
        arguments.update(returned)
    elif returned is not None and not (
        isinstance(returned, torch.Tensor) and returned.untyped_storage().data_ptr() in storages
    ):
        raise UsageError(
            "constraint must change its dict of arguments in place, or return a dict of new values, "
            f"but it returned a {type(returned).__name__}."
        )
    arguments = copies | call.signature.flattened(arguments)
    for name, value in arguments.items():
        if name not in specs and value is not None and (name not in plain or value is not plain[name]):
            raise UsageError(f"constraint may set the inputs ({', '.join(specs)}), but it set {name!r}.")
    return {
        name: as_input(arguments[name], spec, f"after the constraint, {name}").to(values[name].device)
        for name, spec in specs.items()
    }
