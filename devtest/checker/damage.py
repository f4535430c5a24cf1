"""What an operator did to memory that is not its to write."""

from collections.abc import Mapping

from devtest.checker.call import Tensors
from devtest.checker.failures import Bug, Finding
from devtest.checker.guards import Guarded
from devtest.checker.specs import InOut, TensorSpec, Workspace


def find_damage(
    specs: Mapping[str, TensorSpec], buffers: Mapping[str, Guarded], given: Tensors, inputs: Tensors
) -> Finding | None:
    """`given` are the tensors that the operator got, and `inputs` the values in them. This overwrites the buffers."""
    changed = [name for name in inputs if not isinstance(specs[name], InOut) and not buffers[name].holds(inputs[name])]
    for name, buffer in buffers.items():
        if not buffer.is_seen_as(given[name]):
            shapes = f"{buffer.placement.shape} and is now {tuple(given[name].shape)}"
            return Finding(Bug.WRONG_SHAPE, f"The operator resized or moved {name}: its shape was {shapes}.")
        if stray := buffer.stray_writes():
            is_workspace = isinstance(specs[name], Workspace)
            amount = f"{stray.count} {'byte' if is_workspace else 'element'}{'s' * (stray.count > 1)}"
            bug = Bug.WORKSPACE_OVERRUN if is_workspace else Bug.OUT_OF_BOUNDS_WRITE
            return Finding(bug, f"The operator wrote {amount} outside {name}, {stray.where}.")
    if changed:
        text = f"The operator changed {' and '.join(changed)}. If it may, declare that with InOut."
        return Finding(Bug.CHANGED_INPUT, text)
    return None
