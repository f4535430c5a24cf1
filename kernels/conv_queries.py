"""What can be asked about a convolution without running it."""

import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from kernels import _binding
from kernels.tensors import device_of

Pair = int | Sequence[int]
"""One number for both axes, or (height, width)."""

Parameters = Sequence[Sequence[int]]
"""The stride, the padding and the dilation, as pairs."""


_DIRECTIONS = ("forward", "backward_data", "backward_filter")


def parameters_of(stride: Pair, padding: Pair, dilation: Pair) -> Parameters:
    return _pair("stride", stride), _pair("padding", padding), _pair("dilation", dilation)


def _pair(name: str, value: Pair) -> list[int]:
    if type(value) is int and 0 <= value < 2**63:
        return [value, value]
    if isinstance(value, (list, tuple)) and len(value) in (1, 2):
        height, width = value[0], value[-1]
    else:
        height = width = value
    try:
        pair = [operator.index(height), operator.index(width)]
        if (abs(pair[0]) | abs(pair[1])) >> 63 == 0:
            return pair
    except TypeError:
        pass
    raise ValueError(f"{name} is {value!r}, but must be a 64-bit integer or a pair of them")


def algorithm_name(typed: str | None) -> str | None:
    return None if typed is None else typed.strip().lower().replace("\0", "\\0")


def direction_number(direction: str) -> int:
    if direction not in _DIRECTIONS:
        raise ValueError(f"direction is {direction!r}, but must be one of {', '.join(_DIRECTIONS)}")
    return _DIRECTIONS.index(direction)


def _plan_for(
    x: Tensor, w: Tensor, y: Tensor | None, parameters: Parameters, direction: str, algorithm: str | None
) -> tuple[str, int]:
    device_of({"x": x, "w": w})
    name, size = _binding.conv2d_plan(x, w, y, *parameters, algorithm_name(algorithm), direction_number(direction))
    return name, size


def conv2d_output_shape(
    x_shape: Sequence[int], w_shape: Sequence[int], stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1
) -> torch.Size:
    """The shape of `conv2d`'s result."""
    try:
        return torch.Size(_binding.conv2d_output_shape(x_shape, w_shape, *parameters_of(stride, padding, dilation)))
    except (TypeError, OverflowError):
        raise ValueError(f"the shapes of x and w must be 64-bit integers, not {x_shape} and {w_shape}") from None


def conv2d_algorithms(device: str | torch.device) -> list[str]:
    """The names that `algorithm` takes on a device, in the order that the heuristic considers them."""
    return list(_binding.conv2d_algorithms(torch.device(device).type))


def conv2d_heuristic(
    x: Tensor, w: Tensor, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1, *, direction: str = "forward"
) -> str:
    """The algorithm that runs if none is named. `direction` may also be "backward_data" or "backward_filter"."""
    return _plan_for(x, w, None, parameters_of(stride, padding, dilation), direction, None)[0]


def conv2d_workspace_bytes(
    x: Tensor,
    w: Tensor,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    algorithm: str | None = None,
    *,
    direction: str = "forward",
    y: Tensor | None = None,
) -> int:
    """The scratch memory that a call needs. Pass `y` if it may not be aligned to 16 bytes."""
    return _plan_for(x, w, y, parameters_of(stride, padding, dilation), direction, algorithm)[1]
