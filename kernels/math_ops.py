"""The math operators as torch custom ops."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from kernels import abi
from kernels.registration import device_of, fresh, operator, scratch, writable, write_back


@operator("fill(Tensor(a!) out, float value) -> ()")
def _fill(out: Tensor, value: float) -> None:
    dense = writable("out", out)
    abi.call(out.device, "kernels_fill", abi.vector("out", dense), value)
    write_back(out, dense)


@operator("copy_vector(Tensor x, Tensor(a!) out) -> ()")
def _copy_vector(x: Tensor, out: Tensor) -> None:
    x, dense = x.contiguous(), writable("out", out, x=x)
    abi.call(device_of(x=x, out=out), "kernels_copy_vector", abi.vector("x", x), abi.vector("out", dense))
    write_back(out, dense)


def _like_both(a: Tensor, b: Tensor) -> Tensor:
    if a.shape != b.shape:
        raise ValueError(f"b has shape {tuple(b.shape)}, but a has shape {tuple(a.shape)}")
    return torch.empty_like(a, memory_format=torch.contiguous_format)


@operator("elemwise_max(Tensor a, Tensor b) -> Tensor", _like_both)
def _elemwise_max(a: Tensor, b: Tensor) -> Tensor:
    a, b, out = a.contiguous(), b.contiguous(), fresh(_like_both(a, b))
    vectors = abi.vector("a", a), abi.vector("b", b), abi.vector("out", out)
    abi.call(device_of(a=a, b=b), "kernels_elemwise_max", *vectors)
    return out


def _scalar_like(x: Tensor) -> Tensor:
    return x.new_empty(())


def _reduce(function: str, x: Tensor) -> Tensor:
    x, out, device, size = x.contiguous(), _scalar_like(x), x.device, ctypes.c_int64()
    vector = abi.vector("x", x)
    abi.call(device, "kernels_reduce_workspace", vector, ctypes.byref(size))
    workspace = scratch(size.value, device)
    abi.call(device, function, vector, abi.vector("out", out), abi.workspace(workspace))
    return out


@operator("reduce_min(Tensor x) -> Tensor", _scalar_like)
def _reduce_min(x: Tensor) -> Tensor:
    return _reduce("kernels_reduce_min", x)


@operator("reduce_max(Tensor x) -> Tensor", _scalar_like)
def _reduce_max(x: Tensor) -> Tensor:
    return _reduce("kernels_reduce_max", x)


@operator("add_striped_batch(Tensor x, Tensor(a!) y, SymInt stripe, SymInt batch) -> ()")
def _add_striped_batch(x: Tensor, y: Tensor, stripe: int, batch: int) -> None:
    x, dense = x.contiguous(), writable("y", y, x=x)
    vectors = abi.vector("x", x), abi.vector("y", dense)
    abi.call(device_of(x=x, y=y), "kernels_add_striped_batch", *vectors, stripe, batch)
    write_back(y, dense)


@operator("gemm_batched(Tensor a, Tensor b, Tensor(a!) c, bool trans_a, bool trans_b, float alpha, float beta) -> ()")
def _gemm_batched(a: Tensor, b: Tensor, c: Tensor, trans_a: bool, trans_b: bool, alpha: float, beta: float) -> None:
    a, b, dense = a.contiguous(), b.contiguous(), writable("c", c, a=a, b=b)
    tensors = abi.tensor("a", a), abi.tensor("b", b), abi.tensor("c", dense)
    abi.call(device_of(a=a, b=b, c=c), "kernels_gemm_batched", *tensors, trans_a, trans_b, alpha, beta)
    write_back(c, dense)


# The gradients are torch's: ties share theirs evenly.
def _save_all(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs, output)


def _elemwise_max_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
    a, b, _ = ctx.saved_tensors
    share = torch.where(a == b, grad / 2, grad)
    return share.masked_fill(a < b, 0), share.masked_fill(a > b, 0)


def _reduce_backward(ctx: Any, grad: Tensor) -> Tensor:
    x, extreme = ctx.saved_tensors
    winners = (x == extreme) | x.isnan()
    return torch.where(winners, grad / winners.sum(), 0)


torch.library.register_autograd("kernels::elemwise_max", _elemwise_max_backward, setup_context=_save_all)
torch.library.register_autograd("kernels::reduce_min", _reduce_backward, setup_context=_save_all)
torch.library.register_autograd("kernels::reduce_max", _reduce_backward, setup_context=_save_all)


def fill(out: Tensor, value: float) -> None:
    """Sets every element of `out`."""
    _fill(out, value)


def copy_vector(x: Tensor, out: Tensor) -> None:
    """Copies `x` into `out`, which has as many elements."""
    _copy_vector(x, out)


def elemwise_max(a: Tensor, b: Tensor) -> Tensor:
    """`torch.maximum`, for tensors of one shape."""
    return _elemwise_max(a, b)


def reduce_min(x: Tensor) -> Tensor:
    """`x.min()`."""
    return _reduce_min(x)


def reduce_max(x: Tensor) -> Tensor:
    """`x.max()`."""
    return _reduce_max(x)


def add_striped_batch(x: Tensor, y: Tensor, stripe: int, batch: int) -> None:
    """Adds to `y` each of `batch` runs of `x` that are as long as `y` and start `stripe` elements apart."""
    _add_striped_batch(x, y, stripe, batch)


def gemm_batched(
    a: Tensor, b: Tensor, c: Tensor, trans_a: bool = False, trans_b: bool = False, alpha: float = 1, beta: float = 0
) -> None:
    """`c = alpha * a @ b + beta * c`, with `a.mT` or `b.mT` if asked. With beta = 0, what `c` held does not matter."""
    _gemm_batched(a, b, c, trans_a, trans_b, alpha, beta)
