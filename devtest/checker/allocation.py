"""Memory for a check's large temporary tensors. Touching fresh pages costs more than the work on them."""

import contextlib
import contextvars
import math
import weakref
from collections.abc import Iterator, Sequence

import torch

_LARGE = 2**20
_spares: contextvars.ContextVar[list[torch.Tensor]] = contextvars.ContextVar("spares")


@contextlib.contextmanager
def recycling() -> Iterator[None]:
    """Within it, `empty` hands out again the memory that nothing refers to any more."""
    token = _spares.set([])
    try:
        yield
    finally:
        _spares.get().clear()
        _spares.reset(token)


def empty(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """A contiguous CPU tensor."""
    size, spares = math.prod(shape) * dtype.itemsize, _spares.get(None)
    if size < _LARGE or spares is None:
        return torch.empty(shape, dtype=dtype, device="cpu")
    fitting = [(len(block), place) for place, block in enumerate(spares) if size <= len(block) <= 4 * size]
    # The pages of the headroom cost nothing until a slightly larger tensor uses them.
    block = spares.pop(min(fitting)[1]) if fitting else torch.empty(size + size // 4, dtype=torch.uint8, device="cpu")
    loan = block[:size].numpy()  # lives exactly as long as the storage made from it
    weakref.finalize(loan, spares.append, block)
    return torch.from_numpy(loan).view(dtype).view(shape).detach()


def copy_of(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    return empty(tensor.shape, dtype or tensor.dtype).copy_(tensor.detach())
