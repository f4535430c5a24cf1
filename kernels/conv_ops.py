"""The three convolutions as torch custom ops. The gradients of each are the other two, so they nest to any order."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from kernels import abi
from kernels.abi import Kernels
from kernels.conv_queries import Pair, conv2d_output_shape, deduce, encoded, parameters_of, plan
from kernels.registration import Output, operator
from kernels.tensors import device_of, fresh, refuse_gradients, refuse_tangents, scratch, writable, write_back

_OPTIONS = "int[2] stride, int[2] padding, int[2] dilation, str? algorithm"

# The result's gradient, the op's two tensors and its options give one tensor's gradient.
_Derivative = Callable[[Tensor, Tensor, Tensor, Sequence[Any]], Tensor]


def _run(
    kernels: Kernels,
    direction: str,
    x: Tensor,
    w: Tensor,
    y: Tensor,
    options: Sequence[Any],
    workspace: Tensor | None = None,
) -> None:
    """`options` are the stride, padding, dilation and algorithm. The tensor that is written must be dense."""
    *parameters, algorithm = options
    x, w, y = x.contiguous(), w.contiguous(), y.contiguous()
    y_name = "y" if direction == "forward" else "grad_y"
    conv = abi.conv2d(abi.tensor("x", x), abi.tensor("w", w), abi.tensor(y_name, y), parameters, direction)
    if workspace is None:
        workspace = scratch(plan(kernels, conv, algorithm).workspace_bytes, kernels.device)
    kernels.conv2d(conv, encoded(algorithm), abi.workspace(workspace))


def _fake_forward(x: Tensor, w: Tensor, stride: list[int], padding: list[int], dilation: list[int], _: Any) -> Tensor:
    if all(isinstance(size, int) for size in (*x.shape, *w.shape)):
        return x.new_empty(conv2d_output_shape(x.shape, w.shape, stride, padding, dilation))
    # The C library cannot take sizes that are symbols.
    reach = [dilation[i] * (w.shape[2 + i] - 1) + 1 for i in (0, 1)]
    sides = [(x.shape[2 + i] + 2 * padding[i] - reach[i]) // stride[i] + 1 for i in (0, 1)]
    return x.new_empty((x.shape[0], w.shape[0], *sides))


def _fake_backward(first: Tensor, _: Tensor, shape: Sequence[int], *__: Any) -> Tensor:
    return first.new_empty(shape)


def _output(fake: Callable[..., Tensor], of_first: _Derivative, of_second: _Derivative) -> Output:
    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.options, ctx.others = inputs[-4:], len(inputs) - 2

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        first, second = ctx.saved_tensors
        pairs = zip((of_first, of_second), ctx.needs_input_grad, strict=False)
        gradients = [of(grad, first, second, ctx.options) if needed else None for of, needed in pairs]
        return (*gradients, *[None] * ctx.others)

    return Output(fake, save, backward)


@operator(
    f"conv2d(Tensor x, Tensor w, {_OPTIONS}) -> Tensor",
    _output(
        _fake_forward,
        lambda grad, x, w, options: conv2d_backward_data(grad, w, x.shape, *options),
        lambda grad, x, w, options: conv2d_backward_filter(x, grad, w.shape, *options),
    ),
)
def _forward(kernels: Kernels, x: Tensor, w: Tensor, *options: Any) -> Tensor:
    y = fresh(x.new_empty(deduce(abi.tensor("x", x), abi.tensor("w", w), options[:3])))
    _run(kernels, "forward", x, w, y, options)
    return y


@operator(
    f"conv2d_backward_data(Tensor grad_y, Tensor w, SymInt[] x_shape, {_OPTIONS}) -> Tensor",
    _output(
        _fake_backward,
        lambda grad, y, w, options: conv2d(grad, w, *options),
        lambda grad, y, w, options: conv2d_backward_filter(grad, y, w.shape, *options),
    ),
)
def _backward_data(kernels: Kernels, grad_y: Tensor, w: Tensor, x_shape: Sequence[int], *options: Any) -> Tensor:
    _require_fit(x_shape, w.shape, grad_y, options)
    grad_x = fresh(grad_y.new_empty(x_shape))
    _run(kernels, "backward_data", grad_x, w, grad_y, options)
    return grad_x


@operator(
    f"conv2d_backward_filter(Tensor x, Tensor grad_y, SymInt[] w_shape, {_OPTIONS}) -> Tensor",
    _output(
        _fake_backward,
        lambda grad, x, y, options: conv2d_backward_data(y, grad, x.shape, *options),
        lambda grad, x, y, options: conv2d(x, grad, *options),
    ),
)
def _backward_filter(kernels: Kernels, x: Tensor, grad_y: Tensor, w_shape: Sequence[int], *options: Any) -> Tensor:
    _require_fit(x.shape, w_shape, grad_y, options)
    grad_w = fresh(x.new_empty(w_shape))
    _run(kernels, "backward_filter", x, grad_w, grad_y, options)
    return grad_w


def _require_fit(x_shape: Sequence[int], w_shape: Sequence[int], grad_y: Tensor, options: Sequence[Any]) -> None:
    """Before a tensor of a shape that the caller gave is allocated."""
    if grad_y.shape != (shape := tuple(conv2d_output_shape(x_shape, w_shape, *options[:3]))):
        raise ValueError(f"grad_y has shape {tuple(grad_y.shape)}, but must be {shape}")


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
    refuse_gradients(given)
    device = device_of(given if workspace is None else {**given, "workspace": workspace})
    if workspace is not None and not workspace.is_contiguous():
        raise ValueError("workspace must be contiguous")
    # torch negates some views lazily, and only its dispatcher would notice.
    tensors = {name: tensor.resolve_neg() for name, tensor in given.items()}
    written = {"backward_data": "x", "backward_filter": "w"}.get(direction, "y")
    tensors[written] = writable(written, tensors[written])
    options = (*parameters_of(stride, padding, dilation), algorithm)
    with abi.on(device) as kernels:
        _run(kernels, direction, tensors["x"], tensors["w"], tensors["y"], options, workspace)
    write_back(given[written], tensors[written])
