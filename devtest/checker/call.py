"""One call of the operator as the user described it, and the reference's answer to it."""

import contextlib
import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch

from devtest.checker.elements import same_bits, take
from devtest.checker.signature.binding import Bound, Signature
from devtest.checker.signature.trees import Slot, leaves
from devtest.checker.specs import BACKWARD, Algorithm, Given, InOut, Input, Output, TensorSpec, Updated
from devtest.settings import UsageError

Tensors = Mapping[str, torch.Tensor]
GRAD, UPSTREAM = ".grad", "upstream gradient of "
_CPU = torch.device("cpu")


def are_small(specs: Mapping[str, TensorSpec]) -> bool:
    return sum(math.prod(spec.shape) for spec in specs.values()) <= 2**15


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
    """Flat: each spec, algorithm and plain value by its path, such as `xs[0]`."""
    reference_device: torch.device = _CPU
    """Where the user's functions but `op` get their tensors."""
    upstream: Mapping[str, Input] = field(default_factory=dict)
    """The gradients that flow into the operator's outputs. With none, there is no backward pass."""
    structure: Signature | None = None
    """How the user's functions take the arguments, if not each by keyword."""
    takes_flat: bool = False

    @functools.cached_property
    def signature(self) -> Signature:
        return self.structure or Signature({name: Slot(name) for name in self.arguments})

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
    def described(self) -> list[str]:
        """The written arguments whose values the reference returns."""
        return [name for name in self.written if name not in self.given]

    @functools.cached_property
    def given(self) -> dict[str, Given]:
        return self._of_kind(Given)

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
        """Where each output must be right, flat, if not everywhere. An undefined element's gradient is undefined."""
        given = {name: spec.defined for name, spec in self._of_kind(Output).items()}
        given |= {name + GRAD: self.inputs[name].defined for name in self.differentiated}
        return {name: mask.reshape(-1).to(self.data_device) for name, mask in given.items() if mask is not None}

    @functools.cached_property
    def undefined(self) -> dict[str, torch.Tensor]:
        """Where each input that has `defined=` holds poison. They broadcast to the inputs' bits."""
        masks = {name: ~x.defined.to(self.data_device) for name, x in self.inputs.items() if x.defined is not None}
        return {name: mask[..., None] if self.inputs[name].dtype.is_complex else mask for name, mask in masks.items()}

    def defined(self, name: str, values: torch.Tensor) -> torch.Tensor:
        """Those of an output's values that the operator must get right."""
        return take(values, self.masks[name]) if name in self.masks else values

    def result_names(self, count: int) -> list[str]:
        is_plain = count == 1 and "result" not in self.arguments
        return ["result"] if is_plain else [f"result[{index}]" for index in range(count)]

    def with_backward(self, outputs: Tensors, overwrites_upstream: bool = False) -> Self:
        spec = functools.partial(Input, overwritten_in=BACKWARD if overwrites_upstream else None)
        upstream = {upstream_name(name): spec(output.shape, output.dtype) for name, output in outputs.items()}
        return dataclasses.replace(self, upstream=upstream)

    def without_gradients(self) -> Self:
        frozen = {name: dataclasses.replace(self.inputs[name], requires_grad=False) for name in self.differentiated}
        return dataclasses.replace(self, arguments={**self.arguments, **frozen}, upstream={})

    def backward(self, outputs: Tensors, values: Tensors, sources: Tensors) -> dict[str, torch.Tensor]:
        """The gradient of each of `sources`, given the upstream ones among `values`."""
        roots = {name: output for name, output in outputs.items() if output.requires_grad}
        roots = {name: output for name, output in roots.items() if upstream_name(name) in self.upstream}
        upstream = [values[upstream_name(name)] for name in roots]
        grads = torch.autograd.grad(list(roots.values()), list(sources.values()), upstream, materialize_grads=True)
        return {name + GRAD: grad for name, grad in zip(sources, grads, strict=True)}

    def values(self, tensors: Tensors) -> dict[str, Any]:
        """The operator's flat arguments, with these tensors for the specs."""
        forced = {name: None if spec.chosen else spec.name for name, spec in self.algorithms.items()}
        given = {**tensors, **forced}
        return {name: given.get(name, value) for name, value in self.arguments.items()}

    @contextlib.contextmanager
    def bound(self, tensors: Tensors, for_reference: bool = False) -> Iterator[Bound]:
        """The positional and keyword arguments, with these tensors for the specs. Inside, modules hold them too."""
        unguarded = {name: x for name, x in self.plain.items() if isinstance(x, torch.Tensor | np.ndarray)}
        with torch.inference_mode(False) if unguarded else contextlib.nullcontext():  # or they would have no version
            copies = {name: x.clone() if isinstance(x, torch.Tensor) else x.copy("K") for name, x in unguarded.items()}
        versions = {name: _version(x) for name, x in copies.items()}
        values = {**self.plain, **tensors} if for_reference else self.values(tensors)
        values |= copies
        if self.takes_flat:
            yield [], {name: values[name] for name in self.arguments if name in values}
        else:
            with self.signature.bound(values, for_reference) as arguments:
                yield arguments
        for name in copies if not for_reference else ():
            if _version(copies[name]) != versions[name]:
                raise Unjudged(
                    f"the operator changed {name}, which nothing judges. Pass it as InOut.of({name}), or as its parts."
                )

    def flattened(self) -> Self:
        """The same call, with an `op` and a `reference` that take the flat arguments by keyword."""

        def flat(function: Callable[..., Any], for_reference: bool) -> Callable[..., Any]:
            def call(**values: Any) -> Any:
                with self.signature.bound(values, for_reference) as (args, kwargs):
                    return function(*args, **kwargs)

            return call

        if self.takes_flat or self.signature.is_flat:
            return self
        reference = self.reference and flat(self.reference, True)
        return dataclasses.replace(self, op=flat(self.op, False), reference=reference, takes_flat=True)

    def with_updates(self, values: Tensors) -> Self:
        """Runs the reference on `values`, and marks the given tensors that it changes in place."""
        tensors = self.for_reference(values)
        with torch.inference_mode(False):
            tensors |= {name: tensors[name].clone() for name in self.given}
        with torch.no_grad():
            self.reference_results(tensors)
        arguments = dict(self.arguments)
        for name, spec in self.given.items():
            # A kernel may write without counting a new version, and an update may leave the same values.
            is_changed = tensors[name]._version or not same_bits(tensors[name].to(values[name]), values[name])
            if is_changed and not spec.is_reference_only:
                fields = {each.name: getattr(spec, each.name) for each in dataclasses.fields(spec)}
                arguments[name] = Updated(**fields)
        return dataclasses.replace(self, arguments=arguments)

    def for_reference(self, values: Tensors) -> dict[str, torch.Tensor]:
        tensors = {name: tensor.to(self.reference_device) for name, tensor in values.items()}
        return tensors | {name: tensors[name].to(x.dtype) for name, x in self.given.items() if not x.is_widened}

    def reference_results(self, tensors: Tensors) -> Any:
        """What the reference returns for these very tensors."""
        assert self.reference is not None
        with self.bound({name: tensors[name] for name in self.inputs}, for_reference=True) as (args, kwargs):
            return self.reference(*args, **kwargs)

    def expected(self, values: Tensors) -> dict[str, torch.Tensor | None]:
        """Runs the reference, which may overwrite `values`. None stands for an output that it leaves to `verify`."""
        if self.reference is None:
            return {}
        values = self.for_reference(values)
        with torch.enable_grad() if self.upstream else contextlib.nullcontext():
            sources = {name: values[name].detach().requires_grad_() for name in self.differentiated if self.upstream}
            given = {name: sources[name].clone() if name in sources else values[name] for name in self.inputs}
            with self.bound(given, for_reference=True) as (args, kwargs):
                returned = self.answers(self.reference(*args, **kwargs), given)
                answers = {name: as_tensor(answer) for name, answer in returned.items()}
                if self.upstream:
                    answers |= self._reference_gradients(answers, values, sources)
        return {
            name: None if answer is None else _settled(answer, self.data_device) for name, answer in answers.items()
        }

    def _reference_gradients(
        self, answers: Mapping[str, torch.Tensor | None], values: Tensors, sources: Tensors
    ) -> dict[str, torch.Tensor]:
        outputs = {name: answer for name, answer in answers.items() if answer is not None}
        if not any(out.requires_grad and upstream_name(name) in self.upstream for name, out in outputs.items()):
            raise UsageError(
                f"since {self.differentiated[0]} requires grad, the reference must be written in torch, and "
                "differentiable. To check only the forward pass, turn requires_grad off."
            )
        return self.backward(outputs, values, sources)

    def answers(self, returned: Any, given: Tensors) -> dict[str, Any]:
        """What the reference returned, by the name of the output. `given` are the tensors that it got."""
        updated = {name: given[name] for name in self._of_kind(Updated)}
        described, items = self.described, list(leaves(returned))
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
        names = [*described, *self.result_names(len(items) - len(described))]
        if isinstance(returned, Mapping) and set(returned) == set(names) and len(returned) == len(items):
            items = [returned[name] for name in names]
        return dict(zip(names, items, strict=True)) | updated


def upstream_name(output: str) -> str:
    return UPSTREAM + output


def _version(value: Any) -> Any:
    return value._version if isinstance(value, torch.Tensor) else value.tobytes()


def _settled(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The same values, dense and contiguous."""
    return tensor.detach().to(device).resolve_conj().resolve_neg().contiguous()


class Unjudged(UsageError):
    """The operator does something that the check has no expectation for."""


class Unpaired(Unjudged):
    """The operator returns more or fewer values than the reference describes."""
