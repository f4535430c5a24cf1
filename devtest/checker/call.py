"""One call of the operator as the user described it, and the reference's answer to it."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch

from devtest.checker.elements import take
from devtest.checker.specs import Algorithm, InOut, Input, Output, TensorSpec
from devtest.settings import UsageError

Tensors = Mapping[str, torch.Tensor]
GRAD = ".grad"
_CPU = torch.device("cpu")


def are_small(specs: Mapping[str, TensorSpec]) -> bool:
    return sum(math.prod(spec.shape) for spec in specs.values()) <= 2**15


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def as_tensor(value: Any) -> torch.Tensor | None:
    """None for what is no data, such as the handle that a Triton launch returns."""
    if isinstance(value, torch.Tensor):
        return value if value.layout == torch.strided else value.to_dense()
    if isinstance(value, numbers.Number | np.ndarray | np.generic):
        return torch.from_numpy(np.array(value, order="C"))
    return None


@dataclass(frozen=True)
class Call:
    op: Callable[..., Any]
    reference: Callable[..., Any] | None
    device: torch.device
    arguments: Mapping[str, Any]
    reference_device: torch.device = _CPU
    """Where the user's functions but `op` get their tensors."""
    upstream: Mapping[str, Input] = field(default_factory=dict)
    """The gradients that flow into the operator's outputs. With none, there is no backward pass."""

    def __post_init__(self) -> None:
        for name, value in self.arguments.items():
            if isinstance(value, type) and issubclass(value, TensorSpec):
                raise UsageError(f"{name}={value.__name__} lacks its arguments: write {value.__name__}(...).")
            if isinstance(value, list | tuple | Mapping) and any(isinstance(x, TensorSpec) for x in leaves(value)):
                raise UsageError(
                    f"{name} holds specs inside a {type(value).__name__}. Give each its own keyword, "
                    "and put them together in the operator: lambda a, b: torch.cat([a, b])."
                )

    def _of_kind(self, kind: Any) -> dict[str, Any]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, kind)}

    @functools.cached_property
    def specs(self) -> dict[str, TensorSpec]:
        """Every guarded tensor, the upstream gradients too."""
        return {**self._of_kind(TensorSpec), **self.upstream}

    @functools.cached_property
    def inputs(self) -> dict[str, Input]:
        return self._of_kind(Input)

    @functools.cached_property
    def written(self) -> dict[str, TensorSpec]:
        return self._of_kind(Output | InOut)

    @functools.cached_property
    def algorithms(self) -> dict[str, Algorithm]:
        return self._of_kind(Algorithm)

    @functools.cached_property
    def plain(self) -> dict[str, Any]:
        return {name: value for name, value in self.arguments.items() if not isinstance(value, TensorSpec | Algorithm)}

    @functools.cached_property
    def differentiated(self) -> list[str]:
        return [name for name, spec in self.inputs.items() if spec.requires_grad]

    @property
    def is_small(self) -> bool:
        """Whether a run costs next to nothing."""
        return are_small(self.specs)

    @property
    def data_device(self) -> torch.device:
        """Where data is drawn and judged. Other accelerators than these may lack float64 or a generator."""
        return self.device if self.device.type in ("cuda", "xpu") else _CPU

    @functools.cached_property
    def masks(self) -> dict[str, torch.Tensor]:
        """Where each output that has `defined=` must be right, flat."""
        given = {name: getattr(spec, "defined", None) for name, spec in self.written.items()}
        return {name: mask.reshape(-1).to(self.data_device) for name, mask in given.items() if mask is not None}

    def defined(self, name: str, values: torch.Tensor) -> torch.Tensor:
        """Those of an output's values that the operator must get right."""
        return take(values, self.masks[name]) if name in self.masks else values

    def result_names(self, count: int) -> list[str]:
        is_plain = count == 1 and "result" not in self.arguments
        return ["result"] if is_plain else [f"result[{index}]" for index in range(count)]

    def with_backward(self, outputs: Tensors) -> Self:
        upstream = {_upstream_name(name): Input(output.shape, output.dtype) for name, output in outputs.items()}
        return dataclasses.replace(self, upstream=upstream)

    def backward(self, outputs: Tensors, values: Tensors, sources: Tensors) -> dict[str, torch.Tensor]:
        """The gradient of each of `sources`, given the upstream ones among `values`."""
        roots = {name: output for name, output in outputs.items() if output.requires_grad}
        roots = {name: output for name, output in roots.items() if _upstream_name(name) in self.upstream}
        upstream = [values[_upstream_name(name)] for name in roots]
        grads = torch.autograd.grad(list(roots.values()), list(sources.values()), upstream, materialize_grads=True)
        return {name + GRAD: grad for name, grad in zip(sources, grads, strict=True)}

    def expected(self, values: Tensors) -> dict[str, torch.Tensor | None]:
        """Runs the reference, which may overwrite `values`. None stands for an output that it leaves to `verify`."""
        if self.reference is None:
            return {}
        values = {name: tensor.to(self.reference_device) for name, tensor in values.items()}
        if not self.upstream:
            answers = self._answers(self.reference(**{name: values[name] for name in self.inputs}, **self.plain))
        else:
            with torch.enable_grad():
                sources = {name: values[name].detach().requires_grad_() for name in self.differentiated}
                given = {name: sources[name].clone() if name in sources else values[name] for name in self.inputs}
                answers = self._answers(self.reference(**given, **self.plain))
                outputs = {name: answer for name, answer in answers.items() if answer is not None}
                if not any(
                    out.requires_grad and _upstream_name(name) in self.upstream for name, out in outputs.items()
                ):
                    raise UsageError(
                        "with requires_grad=True, the reference must be written in torch, and differentiable."
                    )
                answers.update(self.backward(outputs, values, sources))
        return {
            name: None if answer is None else _settled(answer, self.data_device) for name, answer in answers.items()
        }

    def _answers(self, returned: Any) -> dict[str, torch.Tensor | None]:
        items = list(leaves(returned))
        for item in items:
            if item is not None and as_tensor(item) is None:
                raise UsageError(f"the reference must return tensors, arrays or numbers, not a {type(item).__name__}.")
        if len(items) < len(self.written):
            raise UsageError(
                f"the reference must return what each of {', '.join(self.written)} must hold, in that order, "
                f"but it returned {len(items)} of them."
            )
        names = [*self.written, *self.result_names(len(items) - len(self.written))]
        if isinstance(returned, Mapping) and set(returned) == set(names) and len(returned) == len(items):
            items = [returned[name] for name in names]
        return dict(zip(names, map(as_tensor, items), strict=True))


def _upstream_name(output: str) -> str:
    return f"upstream gradient of {output}"


def _settled(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The same values, dense and contiguous."""
    return tensor.detach().to(device).resolve_conj().resolve_neg().contiguous()


class Unpaired(UsageError):
    """The operator returns more or fewer values than the reference describes."""


def results_to_judge(returned: Any, arguments: Tensors, call: Call, count: int | None) -> list[torch.Tensor]:
    """`count` is how many the reference describes, if there is one.

    An argument that is handed back, or a status code beside the outputs, needs no expectation.
    """
    pairs = [(item, tensor) for item in leaves(returned) if (tensor := as_tensor(item)) is not None]
    ours = {tensor.untyped_storage().data_ptr() for tensor in arguments.values()}
    everything = [tensor for _, tensor in pairs]
    arrays = [tensor for item, tensor in pairs if tensor.ndim or isinstance(item, torch.Tensor)]
    new = [tensor for tensor in arrays if tensor.untyped_storage().data_ptr() not in ours]
    if count is None:
        return new if call.written else everything
    for chosen in (new, arrays, everything):
        if len(chosen) == count:
            return chosen
    written = f"what {', '.join(call.written)} must hold, then " if call.written else ""
    raise Unpaired(
        f"the operator returned {len(new)} new tensor(s), but the reference describes {count}. "
        f"It must return {written}one value for each that the operator returns."
    )
