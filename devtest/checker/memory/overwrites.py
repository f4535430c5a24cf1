"""What an operator did to memory that is not its to write."""

from collections.abc import Mapping

import torch

from devtest.checker.call import Tensors
from devtest.checker.memory.guarded import Guarded
from devtest.checker.results import Bug, Finding
from devtest.checker.specs import InOut, Output, TensorSpec, Workspace


def _odd_byte(mask: torch.Tensor, spec: TensorSpec) -> int | None:
    """Some of torch's operators take such a byte for true, and others add it up."""
    cells = mask.view(torch.uint8)
    cells = cells if (defined := getattr(spec, "defined", None)) is None else cells[defined.to(cells.device)]
    return top if cells.numel() and (top := int(cells.max())) > 1 else None


def find_overwrite(
    specs: Mapping[str, TensorSpec], buffers: Mapping[str, Guarded], given: Tensors, inputs: Tensors
) -> Finding | None:
    """`given` are the tensors that the operator got, and `inputs` the values in them. This overwrites the buffers."""
    untouched = {name for name, buffer in buffers.items() if buffer.is_as_loaded()}
    read_only = [name for name in inputs if not isinstance(specs[name], InOut) and name not in untouched]
    changed = [name for name in read_only if not buffers[name].holds(inputs[name])]
    for name, buffer in buffers.items():
        if not buffer.is_seen_as(given[name]):
            shapes = f"{buffer.placement.shape} and is now {tuple(given[name].shape)}"
            return Finding(Bug.WRONG_SHAPE, f"The operator resized or moved {name}: its shape was {shapes}.")
        is_written_mask = specs[name].dtype == torch.bool and isinstance(specs[name], Output | InOut)
        if is_written_mask and (byte := _odd_byte(given[name], specs[name])):
            return Finding(Bug.WRONG_RESULT, f"The operator wrote the byte {byte} to {name}, but a bool is 0 or 1.")
        if name not in untouched and (stray := buffer.stray_writes()):
            is_workspace = isinstance(specs[name], Workspace)
            amount = f"{stray.count} {'byte' if is_workspace else 'element'}{'s' if stray.count > 1 else ''}"
            bug = Bug.WORKSPACE_OVERRUN if is_workspace else Bug.OUT_OF_BOUNDS_WRITE
            return Finding(bug, f"The operator wrote {amount} outside {name}, {stray.where}.")
    if changed:
        text = f"The operator changed {' and '.join(changed)}. If it may, declare that with InOut."
        return Finding(Bug.CHANGED_INPUT, text)
    return None
