"""The three convolutions as torch custom ops. The gradients of each are the other two, so they nest to any order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kernels import abi
from kernels.conv_queries import Pair, Parameters, conv2d_output_shape, deduce, encoded, parameters_of, plan
from kernels.registration import device_of, fresh, operator, refuse_tangents, scratch, writable, write_back

_OPTIONS = "int[2] stride, int[2] padding, int[2] dilation, str? algorithm"


def _run(
    direction: str, x: Tensor, w: Tensor, y: Tensor, options: Sequence[Any], workspace: Tensor | None = None
) -> None:
    """`options` are the stride, padding, dilation and algorithm. The tensor that is written must be dense."""
    *parameters, algorithm = options
    x, w, y = x.contiguous(), w.contiguous(), y.contiguous()
    y_name = "y" if direction == "forward" else "grad_y"
    device = device_of(**{"x": x, "w": w, y_name: y})
    conv = abi.conv2d(abi.tensor("x", x), abi.tensor("w", w), abi.tensor(y_name, y), parameters, direction)
    if workspace is None:
        workspace = scratch(plan(device, conv, algorithm).workspace_bytes, device)
    abi.call(device, "kernels_conv2d", conv, encoded(algorithm), abi.workspace(workspace))


def _fake_forward(x: Tensor, w: Tensor, stride: list[int], padding: list[int], dilation: list[int], _: Any) -> Tensor:
    if all(isinstance(size, int) for size in (*x.shape, *w.shape)):
        return x.new_empty(conv2d_output_shape(x.shape, w.shape, stride, padding, dilation))
    # The C library cannot take sizes that are symbols.
    reach = [dilation[i] * (w.shape[2 + i] - 1) + 1 for i in (0, 1)]
    sides = [(x.shape[2 + i] + 2 * padding[i] - reach[i]) // stride[i] + 1 for i in (0, 1)]
    return x.new_empty((x.shape[0], w.shape[0], *sides))


def _gradient(first: Tensor, _: Tensor, shape: Sequence[int], *__: Any) -> Tensor:
    return first.new_empty(shape)


@operator(f"conv2d(Tensor x, Tensor w, {_OPTIONS}) -> Tensor", _fake_forward)
def _forward(x: Tensor, w: Tensor, *options: Any) -> Tensor:
    parameters: Parameters = options[:3]
    shape = deduce(abi.library(x.device.type), abi.tensor("x", x), abi.tensor("w", w), parameters)
    y = fresh(x.new_empty(shape))
    _run("forward", x, w, y, options)
    return y


@operator(f"conv2d_backward_data(Tensor grad_y, Tensor w, SymInt[] x_shape, {_OPTIONS}) -> Tensor", _gradient)
def _backward_data(grad_y: Tensor, w: Tensor, x_shape: Sequence[int], *options: Any) -> Tensor:
    device_of(grad_y=grad_y, w=w)
    _require_fit(x_shape, w.shape, grad_y, options)
    grad_x = fresh(grad_y.new_empty(x_shape))
    _run("backward_data", grad_x, w, grad_y, options)
    return grad_x


@operator(f"conv2d_backward_filter(Tensor x, Tensor grad_y, SymInt[] w_shape, {_OPTIONS}) -> Tensor", _gradient)
def _backward_filter(x: Tensor, grad_y: Tensor, w_shape: Sequence[int], *options: Any) -> Tensor:
    _require_fit(x.shape, w_shape, grad_y, options)
    grad_w = fresh(x.new_empty(w_shape))
    _run("backward_filter", x, grad_w, grad_y, options)
    return grad_w


def _require_fit(x_shape: Sequence[int], w_shape: Sequence[int], grad_y: Tensor, options: Any) -> None:
    """Before a tensor of a shape that the caller gave is allocated."""
    abi.tensor("grad_y", grad_y)
    x, w = abi.describe("x", x_shape, grad_y.dtype), abi.describe("w", w_shape, grad_y.dtype)
    if grad_y.shape != (shape := deduce(abi.library(grad_y.device.type), x, w, options[:3])):
        raise ValueError(f"grad_y has shape {tuple(grad_y.shape)}, but must be {shape}")


def _register_gradients(name: str, of_first: Any, of_second: Any) -> None:
    """Each of the two takes the result's gradient, the op's two tensors, and its options."""

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.options, ctx.others = inputs[-4:], len(inputs) - 2

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        pairs = zip((of_first, of_second), ctx.needs_input_grad, strict=False)
        gradients = [of(grad, *ctx.saved_tensors, ctx.options) if needed else None for of, needed in pairs]
        return (*gradients, *[None] * ctx.others)

    torch.library.register_autograd(f"kernels::{name}", backward, setup_context=save)


_register_gradients(
    "conv2d",
    lambda grad, x, w, options: _backward_data(grad, w, x.shape, *options),
    lambda grad, x, w, options: _backward_filter(x, grad, w.shape, *options),
)
_register_gradients(
    "conv2d_backward_data",
    lambda grad, y, w, options: _forward(grad, w, *options),
    lambda grad, y, w, options: _backward_filter(grad, y, w.shape, *options),
)
_register_gradients(
    "conv2d_backward_filter",
    lambda grad, x, y, options: _backward_data(y, grad, x.shape, *options),
    lambda grad, x, y, options: _forward(x, grad, *options),
)


def conv2d(
    x: Tensor, w: Tensor, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1, algorithm: str | None = None
) -> Tensor:
    """`torch.nn.functional.conv2d`, with no bias or groups. `algorithm` is forced on its gradients too."""
    return _forward(x, w, *parameters_of(stride, padding, dilation), algorithm)


def conv2d_backward_data(
    grad_y: Tensor,
    w: Tensor,
    x_shape: Sequence[int],
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    algorithm: str | None = None,
) -> Tensor:
    """The gradient of `conv2d` with respect to `x`."""
    return _backward_data(grad_y, w, x_shape, *parameters_of(stride, padding, dilation), algorithm)


def conv2d_backward_filter(
    x: Tensor,
    grad_y: Tensor,
    w_shape: Sequence[int],
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    algorithm: str | None = None,
) -> Tensor:
    """The gradient of `conv2d` with respect to `w`."""
    return _backward_filter(x, grad_y, w_shape, *parameters_of(stride, padding, dilation), algorithm)


def conv2d_into(
    x: Tensor,
    w: Tensor,
    y: Tensor,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    algorithm: str | None = None,
    *,
    direction: str = "forward",
    workspace: Tensor | None = None,
) -> None:
    """Overwrites `y`, or `x` for "backward_data", or `w` for "backward_filter", in the caller's own workspace.

    It is the C call, with no custom op around it: for tests that guard the memory that a kernel gets.
    """
    given = {"x": x, "w": w, "y": y}
    refuse_tangents(given)
    # torch negates some views lazily, and only its dispatcher would notice.
    tensors = {name: tensor.resolve_neg() for name, tensor in given.items()}
    if workspace is not None:
        device_of(x=x, workspace=workspace)
        if not workspace.is_contiguous():
            raise ValueError("workspace must be contiguous")
    name = {"backward_data": "x", "backward_filter": "w"}.get(direction, "y")
    out = tensors.pop(name)
    tensors[name] = dense = writable(name, out, **tensors)
    options = (*parameters_of(stride, padding, dilation), algorithm)
    _run(direction, tensors["x"], tensors["w"], tensors["y"], options, workspace)
    write_back(given[name], dense)
