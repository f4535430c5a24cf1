"""Makes a custom op of a function that takes a device's `abi.Kernels` and then the op's arguments."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, TypeVar

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet, _any_requires_grad
from torch._ops import OpOverload
from torch.autograd import forward_ad

from kernels import abi
from kernels.tensors import device_of, refuse_gradients, refuse_tangents

Result = TypeVar("Result")

# torch.library.custom_op does the same in fewer lines, but takes a second to start and longer for each call.
_LIBRARY = torch.library.Library("kernels", "FRAGMENT")


@dataclass(frozen=True)
class Output:
    """Of an op that returns a tensor. `fake` makes it with no data; the others are `register_autograd`'s."""

    fake: Callable[..., Tensor]
    setup_context: Callable[..., None]
    backward: Callable[..., object]


def operator(
    schema: str, output: Output | None = None
) -> Callable[[Callable[Concatenate[abi.Kernels, ...], Result]], Callable[..., Result]]:
    """Defines `torch.ops.kernels.NAME`, and gives it in the function's place. With no `output`, it writes in place."""

    def register(implementation: Callable[..., Result]) -> Any:
        op = getattr(torch.ops.kernels, _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))).default

        # One CUDA or meta tensor sends a call to that device's kernel, so only the CPU's need not compare devices.
        on_cpu: Callable[..., object] = functools.partial(implementation, abi.CPU)

        def on_cuda(*arguments: object) -> Result:
            with abi.on(device_of(_tensors_in(op, arguments))) as kernels:
                return implementation(kernels, *arguments)

        def on_meta(*arguments: object) -> Tensor | None:
            device_of(_tensors_in(op, arguments))
            return output.fake(*arguments) if output else None

        _LIBRARY.impl(op, on_cpu, "CPU")
        _LIBRARY.impl(op, on_cuda, "CUDA")
        torch.library.register_fake(op, on_meta, lib=_LIBRARY)
        if output:
            torch.library.register_autograd(op, output.backward, setup_context=output.setup_context, lib=_LIBRARY)
        for device, kernel in {"CPU": on_cpu, "CUDA": on_cuda, "Meta": on_meta}.items():
            _register_autograd_kernel(op, device, kernel, has_gradient=bool(output))
        return op

    return register


def _tensors_in(op: OpOverload, arguments: Sequence[object]) -> dict[str, Tensor]:
    pairs = zip(op._schema.arguments, arguments, strict=True)
    return {parameter.name: each for parameter, each in pairs if isinstance(each, Tensor)}


def _register_autograd_kernel(op: OpOverload, device: str, kernel: Callable[..., object], has_gradient: bool) -> None:
    """Where autograd has nothing to do, it calls `kernel` itself: a second dispatch takes longer than a small call."""
    key = f"Autograd{device}"
    torchs_autograd = torch.library.get_kernel(op, key)
    # A mode, a subclass, a transform or a lazy view would add a key of its own.
    plain = (DispatchKeySet(getattr(DispatchKey, key)) | DispatchKeySet(getattr(DispatchKey, device))).raw_repr()

    def autograd(keys: DispatchKeySet, *arguments: object) -> object:
        if forward_ad._current_level >= 0:
            refuse_tangents(_tensors_in(op, arguments))
        if _any_requires_grad(*arguments) and torch.is_grad_enabled():
            if not has_gradient:
                refuse_gradients(_tensors_in(op, arguments))
        elif keys.raw_repr() == plain:
            return kernel(*arguments)
        return torchs_autograd.call_boxed(keys, *arguments)

    _LIBRARY.impl(op, autograd, key, with_keyset=True)
