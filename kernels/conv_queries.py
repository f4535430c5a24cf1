"""What can be asked about a convolution without running it."""

import ctypes
import itertools
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from kernels import abi
from kernels.tensors import device_of

Pair = int | Sequence[int]
"""One number for both axes, or (height, width)."""

Parameters = Sequence[Sequence[int]]
"""The stride, the padding and the dilation, as pairs."""


def parameters_of(stride: Pair, padding: Pair, dilation: Pair) -> Parameters:
    return _pair("stride", stride), _pair("padding", padding), _pair("dilation", dilation)


def _pair(name: str, value: Pair) -> list[int]:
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


def encoded(algorithm: str | None) -> bytes | None:
    return None if algorithm is None else algorithm.strip().lower().encode().replace(b"\0", b"\\0")


def deduce(x: bytes, w: bytes, parameters: Parameters) -> tuple[int, ...]:
    shape = (ctypes.c_int64 * 4)()
    abi.any_library().checked("conv2d_output_shape")(abi.conv2d(x, w, x, parameters, "forward"), shape)
    return tuple(shape)


def plan(kernels: abi.Kernels, conv: bytes, algorithm: str | None) -> abi.Conv2dPlan:
    result = abi.Conv2dPlan()
    kernels.conv2d_plan(conv, encoded(algorithm), ctypes.byref(result))
    return result


def _plan_for(
    x: Tensor, w: Tensor, y: Tensor | None, parameters: Parameters, direction: str, algorithm: str | None
) -> abi.Conv2dPlan:
    def described(name: str, tensor: Tensor) -> bytes:
        # One that is not dense will be copied, and so be aligned.
        return abi.describe(name, tensor.shape, tensor.dtype, tensor.data_ptr() * tensor.is_contiguous())

    factors = described("x", x), described("w", w)
    shape = deduce(*factors, parameters)
    result = abi.describe("y", shape, x.dtype) if y is None else described("y", y)
    with abi.on(device_of({"x": x, "w": w})) as kernels:
        return plan(kernels, abi.conv2d(*factors, result, parameters, direction), algorithm)


def conv2d_output_shape(
    x_shape: Sequence[int], w_shape: Sequence[int], stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1
) -> torch.Size:
    """The shape of `conv2d`'s result."""
    x, w = abi.describe("x", x_shape, torch.float32), abi.describe("w", w_shape, torch.float32)
    return torch.Size(deduce(x, w, parameters_of(stride, padding, dilation)))


def conv2d_algorithms(device: str | torch.device) -> list[str]:
    """The names that `algorithm` takes on a device, in the order that the heuristic considers them."""
    library = abi.library(torch.device(device).type)
    names = (library.c.kernels_conv2d_algorithm(library.backend, index) for index in itertools.count())
    return [name.decode() for name in itertools.takewhile(bool, names)]


def conv2d_heuristic(
    x: Tensor, w: Tensor, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1, *, direction: str = "forward"
) -> str:
    """The algorithm that runs if none is named. `direction` may also be "backward_data" or "backward_filter"."""
    return str(_plan_for(x, w, None, parameters_of(stride, padding, dilation), direction, None).algorithm.decode())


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
    return int(_plan_for(x, w, y, parameters_of(stride, padding, dilation), direction, algorithm).workspace_bytes)
