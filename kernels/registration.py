"""Tells torch what it needs to know of an operator, beyond the kernels that the extension registers."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import DispatchKeySet, _aoti
from torch._functorch.utils import enable_single_level_autograd_function
from torch._ops import OpOverload
from torch.autograd import forward_ad, profiler
from torch.autograd.function import _SingleLevelFunction

from kernels import _binding
from kernels.batching import BatchRule, slice_by_slice
from kernels.tensors import device_of, refuse_derivatives

_LIBRARY = torch.library.Library("kernels", "FRAGMENT")

# While any of these is true, torch wants to see each operator that is called.
_HOOKS: tuple[Callable[[], object], ...] = (
    torch._C._is_torch_function_mode_enabled,
    torch._C._len_torch_dispatch_stack,
    torch._C._are_functorch_transforms_active,
    torch._C._is_tracing,
    lambda: forward_ad._current_level >= 0 or profiler._is_profiler_enabled,
)
_handle_of_tensor = _aoti.unsafe_alloc_void_ptr_from_tensor
_tensor_of_handle = _aoti.alloc_tensor_by_stealing_from_void_ptr


def _torch_frees_handles() -> bool:
    """Despite its name, torch's function leaves the handle to its caller. A later version may not."""
    tensor: Any = torch.empty(0, device="cpu")
    users = tensor._use_count()
    _tensor_of_handle(_handle_of_tensor(tensor))
    return bool(tensor._use_count() == users)


_binding.connect(
    Tensor,
    torch.nn.Parameter,
    _handle_of_tensor,
    _tensor_of_handle,
    Tensor.is_neg,
    torch._C._increment_version,
    _torch_frees_handles(),
)


class ShortCut(NamedTuple):
    """What the extension needs to run a kernel itself, where the dispatcher would do nothing else."""

    op: OpOverload
    hooks: tuple[Callable[[], object], ...]
    written: int | None
    """The index of the argument that is written in place."""


class Saved(NamedTuple):
    """What a derivative may use of its call."""

    tensors: Sequence[Tensor]
    options: Sequence[Any]


@dataclass(frozen=True)
class Output:
    """Of an operator that returns a tensor. Its tensor arguments come first.

    Attributes:
      fake: makes the result with no data.
      gradients: for each tensor argument, its gradient from the result's.
      tangents: for each tensor argument, what its tangent adds to the result's.
      autocast: gives the dtype that the tensors are cast to under autocast, from theirs and autocast's own.
      batched: for `vmap`.
    """

    fake: Callable[..., Tensor]
    gradients: Sequence[Callable[[Tensor, Saved], Tensor]]
    tangents: Sequence[Callable[[Tensor, Saved], Tensor]]
    autocast: Callable[[Sequence[torch.dtype], torch.dtype], torch.dtype] | None = None
    batched: BatchRule = slice_by_slice


class Operator(NamedTuple):
    """Two ways to one result. `torch.compile` can trace only the first."""

    op: Callable[..., Tensor]
    quickly: Callable[..., Tensor]


def define(schema: str, output: Output | None = None) -> Operator:
    """Defines `torch.ops.kernels.NAME`. With no `output`, it writes one argument in place."""
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.kernels, name).default

    def fake(*arguments: object) -> Tensor | None:
        device_of(_tensors_in(op, arguments))
        return output.fake(*arguments) if output else None

    torch.library.register_fake(op, fake, lib=_LIBRARY)
    torch.library.register_vmap(op, functools.partial(output.batched if output else slice_by_slice, op), lib=_LIBRARY)
    hooks, written = _HOOKS, None
    if output:
        _register_derivatives(op, output)
        if output.autocast:
            hooks += (torch._C._is_any_autocast_enabled,)
            _register_autocast(op, output.autocast)
    else:
        written = [each.is_write for each in op._schema.arguments].index(True)
        _register_write(op, written)
    return Operator(op, functools.partial(getattr(_binding, name), ShortCut(op, hooks, written)))


def _tensors_in(op: OpOverload, arguments: Sequence[object]) -> dict[str, Tensor]:
    pairs = zip(op._schema.arguments, arguments, strict=True)
    return {parameter.name: each for parameter, each in pairs if isinstance(each, Tensor)}


def _below_autograd(op: OpOverload, keys: DispatchKeySet, arguments: Sequence[object]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return op.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


def _register_write(op: OpOverload, written: int) -> None:
    def autograd(keys: DispatchKeySet, *arguments: Any) -> None:
        refuse_derivatives(_tensors_in(op, arguments))
        _below_autograd(op, keys, arguments)

    def count_write(keys: DispatchKeySet, *arguments: Any) -> None:
        # So that autograd notices if it had saved the old values.
        torch.autograd.graph.increment_version(arguments[written])
        with torch._C._AutoDispatchBelowADInplaceOrView():
            op.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, *arguments)

    _LIBRARY.impl(op, autograd, "Autograd", with_keyset=True)
    _LIBRARY.impl(op, count_write, "ADInplaceOrView", with_keyset=True)


def _register_derivatives(op: OpOverload, output: Output) -> None:
    """`torch.library.register_autograd` has no forward mode, and does not work under `torch.func`."""
    count = len(output.gradients)

    def forward(ctx: Any, compute: Callable[[], Tensor], options: Sequence[Any], *tensors: Tensor) -> Tensor:
        ctx.options = options
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        return compute()

    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        saved = Saved(ctx.saved_tensors, ctx.options)
        rules = zip(output.gradients, ctx.needs_input_grad[2:], strict=True)
        return None, None, *(rule(grad, saved) if needed and grad is not None else None for rule, needed in rules)

    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        saved = Saved([forward_ad.unpack_dual(each).primal for each in ctx.saved_tensors], ctx.options)
        rules = zip(output.tangents, tangents[2:], strict=True)
        # An enclosing `jvp` must see how the tangent depends on the tensors.
        with forward_ad._set_fwd_grad_enabled(True):
            return functools.reduce(torch.add, [rule(tangent, saved) for rule, tangent in rules if tangent is not None])

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward), "jvp": staticmethod(jvp)}
    function: Any = type(op._opname, (_SingleLevelFunction,), methods)

    def autograd(keys: DispatchKeySet, *arguments: Any) -> Any:
        reverse_mode, forward_mode = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
        if forward_ad._current_level < 0 and not (reverse_mode and torch._C._any_requires_grad(*arguments)):
            return _below_autograd(op, keys, arguments)

        def compute() -> Any:
            # A Function turns both modes off, which would hide the call from the transforms around this one.
            with torch.set_grad_enabled(reverse_mode), forward_ad._set_fwd_grad_enabled(forward_mode):
                return _below_autograd(op, keys, arguments)

        with enable_single_level_autograd_function():
            return function.apply(compute, arguments[count:], *arguments[:count])

    _LIBRARY.impl(op, autograd, "Autograd", with_keyset=True)


def _register_autocast(op: OpOverload, choose: Callable[[Sequence[torch.dtype], torch.dtype], torch.dtype]) -> None:
    def is_cast(value: object) -> bool:
        return isinstance(value, Tensor) and value.is_floating_point() and value.dtype != torch.float64

    def autocast(device_type: str, *arguments: Any) -> Any:
        dtype = choose([each.dtype for each in arguments if is_cast(each)], torch.get_autocast_dtype(device_type))
        with torch.autocast(device_type, enabled=False):
            return op(*(each.to(dtype) if is_cast(each) else each for each in arguments))

    for device_type in ("cpu", "cuda"):
        _LIBRARY.impl(op, functools.partial(autocast, device_type), f"Autocast{device_type.upper()}")
