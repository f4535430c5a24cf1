"""The math operators as torch custom ops."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernels import abi
from kernels.abi import Kernels, vector
from kernels.registration import Output, operator
from kernels.tensors import fresh, scratch, writable, write_back


@operator("fill(Tensor(a!) out, float value) -> ()")
def _fill(kernels: Kernels, out: Tensor, value: float) -> None:
    dense = writable("out", out)
    kernels.fill(vector("out", dense), value)
    write_back(out, dense)


@operator("copy_vector(Tensor x, Tensor(a!) out) -> ()")
def _copy_vector(kernels: Kernels, x: Tensor, out: Tensor) -> None:
    x, dense = x.contiguous(), writable("out", out)
    kernels.copy_vector(vector("x", x), vector("out", dense))
    write_back(out, dense)


@operator("add_striped_batch(Tensor x, Tensor(a!) y, SymInt stripe, SymInt batch) -> ()")
def _add_striped_batch(kernels: Kernels, x: Tensor, y: Tensor, stripe: int, batch: int) -> None:
    x, dense = x.contiguous(), writable("y", y)
    kernels.add_striped_batch(vector("x", x), vector("y", dense), stripe, batch)
    write_back(y, dense)


@operator("gemm_batched(Tensor a, Tensor b, Tensor(a!) c, bool trans_a, bool trans_b, float alpha, float beta) -> ()")
def _gemm_batched(kernels: Kernels, a: Tensor, b: Tensor, c: Tensor, *options: float) -> None:
    a, b, dense = a.contiguous(), b.contiguous(), writable("c", c)
    kernels.gemm_batched(abi.tensor("a", a), abi.tensor("b", b), abi.tensor("c", dense), *options)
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


def _like_both(a: Tensor, b: Tensor) -> Tensor:
    if a.shape != b.shape:
        raise ValueError(f"b has shape {tuple(b.shape)}, but a has shape {tuple(a.shape)}")
    return torch.empty_like(a, memory_format=torch.contiguous_format)


@operator("elemwise_max(Tensor a, Tensor b) -> Tensor", Output(_like_both, _save_all, _elemwise_max_backward))
def _elemwise_max(kernels: Kernels, a: Tensor, b: Tensor) -> Tensor:
    a, b, out = a.contiguous(), b.contiguous(), fresh(_like_both(a, b))
    kernels.elemwise_max(vector("a", a), vector("b", b), vector("out", out))
    return out


def _scalar_like(x: Tensor) -> Tensor:
    return x.new_empty(())


@functools.lru_cache
def _reduce_workspace_bytes(kernels: Kernels, size: int, dtype: torch.dtype) -> int:
    result = ctypes.c_int64()
    kernels.reduce_workspace(abi.describe("x", (size,), dtype), ctypes.byref(result))
    return result.value


def _reduction(name: str) -> Callable[[Tensor], Tensor]:
    @operator(f"{name}(Tensor x) -> Tensor", Output(_scalar_like, _save_all, _reduce_backward))
    def reduce(kernels: Kernels, x: Tensor) -> Tensor:
        x, out = x.contiguous(), _scalar_like(x)
        workspace = scratch(_reduce_workspace_bytes(kernels, x.numel(), x.dtype), kernels.device)
        getattr(kernels, name)(vector("x", x), vector("out", out), abi.workspace(workspace))
        return out

    return reduce


_reduce_min, _reduce_max = _reduction("reduce_min"), _reduction("reduce_max")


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
