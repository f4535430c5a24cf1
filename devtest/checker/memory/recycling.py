"""Memory for a check's large temporary tensors. Touching fresh pages costs more than the work on them."""

import contextlib
import contextvars
import math
import weakref
from collections.abc import Iterator, Sequence

import torch

from devtest.compare.dense.buffers import aligned_bytes
from devtest.compare.dense.verdicts import Array

_LARGE = 2**20
_spares: contextvars.ContextVar[list[Array]] = contextvars.ContextVar("spares")


@contextlib.contextmanager
def recycling() -> Iterator[None]:
    """Within it, `empty` hands out again the memory that nothing refers to any more."""
    token = _spares.set([])
    try:
        yield
    finally:
        _spares.get().clear()
        _spares.reset(token)


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A contiguous tensor. On a GPU, torch's own allocator recycles."""
    size, spares = math.prod(shape) * dtype.itemsize, _spares.get(None)
    if size < _LARGE or spares is None or device.type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    fitting = [(len(block), place) for place, block in enumerate(spares) if size <= len(block) <= 4 * size]
    block = spares.pop(min(fitting)[1]) if fitting else _new_block(size)
    loan = block[:size]  # lives exactly as long as the storage made from it
    weakref.finalize(loan, spares.append, block)
    return torch.from_numpy(loan).view(dtype).view(shape).detach()


def _new_block(size: int) -> Array:
    """From numpy, which asks for huge pages. Those of the headroom cost nothing until a larger tensor uses them."""
    return aligned_bytes(size + size // 4)


def copy_of(tensor: torch.Tensor, dtype: torch.dtype | None = None, device: torch.device | None = None) -> torch.Tensor:
    return empty(tensor.shape, dtype or tensor.dtype, device or tensor.device).copy_(tensor.detach())
