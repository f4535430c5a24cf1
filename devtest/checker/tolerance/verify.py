"""Judges outputs by the user's `verify` function."""

from collections.abc import Callable
from typing import Any

import torch

from devtest.checker.call import Call, Tensors
from devtest.checker.elements import widened
from devtest.checker.inputs.draw import Draw
from devtest.checker.reference import for_reference


def objection(verify: Callable[..., Any], call: Call, draw: Draw, outputs: Tensors) -> str | None:
    tensors = for_reference(call, {name: widened(draw.inputs[name], call.reference_device) for name in call.inputs})
    inputs = call.signature.by_name(tensors | call.plain)
    try:
        verdict = verify(inputs, {name: widened(values, call.reference_device) for name, values in outputs.items()})
    # A wrong index, used to look something up, raises more than AssertionError.
    except (AssertionError, IndexError, RuntimeError) as error:
        return f"verify raised {type(error).__name__}{f': {error}' if str(error) else '.'}"
    return None if verdict is None or torch.as_tensor(verdict).all() else "verify returned False."


def accepts_nonsense(verify: Callable[..., Any], call: Call, draw: Draw, outputs: Tensors, name: str) -> bool:
    values = outputs[name]
    nonsense = [~values] if values.dtype == torch.bool else [widened(values) * k + 100 * k for k in (0, 3, -3)]
    return not any(objection(verify, call, draw, {**outputs, name: wrong}) for wrong in nonsense)
