"""One call of the operator, with its backward pass, and what it shows beside its outputs."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from devtest.checker.call import GRAD, Call, Tensors, as_tensor
from devtest.checker.execution.returned import results_to_judge
from devtest.checker.memory.recycling import copy_of
from devtest.checker.signature.pairing import Outline
from devtest.checker.specs import BACKWARD


@dataclass
class Invocation:
    call: Call
    tensors: Tensors
    outline: Outline | None
    around_user_code: Callable[[], contextlib.AbstractContextManager[None]]
    meanwhile: Callable[[], None] | None = None
    """Runs between the forward and the backward pass."""
    results: dict[str, Any] = field(default_factory=dict)
    """As they were returned."""
    other_leaves: list[torch.Tensor] = field(default_factory=list)
    """The tensors beside the inputs that a backward pass would give a gradient. A call that has one does not look."""
    in_backward: bool = False
    before_backward: dict[str, torch.Tensor] = field(default_factory=dict)
    """Copies of the arguments that the backward pass may overwrite."""

    def __call__(self) -> dict[str, torch.Tensor]:
        """Returns the outputs and gradients by name."""
        call, tensors, self.in_backward = self.call, self.tensors, False
        with torch.enable_grad() if call.differentiated else contextlib.nullcontext():
            sources = {name: self._source(name) for name in call.differentiated}
            with call.bound(tensors) as (args, kwargs):
                with self.around_user_code():
                    returned = call.op(*args, **kwargs)
                self.results = results_to_judge(returned, tensors, call, self.outline)
                outputs = {name: tensors[name] for name in call.written}
                outputs |= {name: x for name, each in self.results.items() if (x := as_tensor(each)) is not None}
                outputs |= call.new_state(tensors, (args, kwargs))
                if call.upstream:
                    return outputs | self._backward(outputs, sources)
        if sources:
            ours = set(map(id, sources.values()))
            self.other_leaves = [leaf for leaf in _graph_leaves(outputs) if id(leaf) not in ours]
        return outputs

    def _source(self, name: str) -> torch.Tensor:
        tensor = self.tensors[name]
        if name not in self.call.written:
            return tensor.requires_grad_()
        source = tensor.detach().clone().requires_grad_()  # autograd forbids writing to a leaf
        tensor.copy_(source)
        return source

    def _backward(self, outputs: Tensors, sources: Tensors) -> dict[str, torch.Tensor]:
        """As training does it. With `autograd.grad`, a backward pass that fills `.grad` itself would go unseen."""
        if self.meanwhile:
            self.meanwhile()
        scratch = [name for name, spec in self.call.inputs.items() if spec.overwritten_in == BACKWARD]
        self.in_backward, self.before_backward = True, {name: copy_of(self.tensors[name]) for name in scratch}
        for source in sources.values():
            source.grad = None
        with self.around_user_code():
            torch.autograd.backward(*self.call.roots(outputs, self.tensors))
        return {
            name + GRAD: torch.zeros_like(x) if x.grad is None else x.grad.to_dense() for name, x in sources.items()
        }


def _graph_leaves(outputs: Tensors) -> list[torch.Tensor]:
    seen: set[Any] = set()
    waiting: list[Any] = [output.grad_fn for output in outputs.values()]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [parent for parent, _ in node.next_functions]
    return [node.variable for node in seen if type(node).__name__ == "AccumulateGrad"]
