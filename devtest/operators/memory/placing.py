"""Puts a tensor against a page that is not its own, or its rows far apart."""

from dataclasses import dataclass, field

import torch

from devtest.operators.memory.address_range import AddressRange, Unavailable
from devtest.operators.memory.host_pages import HostPages

DEVICES = ("cpu", "cuda")
_MARGIN = 2**26
_WRAP = 2**32


def _reserve(size: int, device: torch.device) -> AddressRange:
    if device.type == "cpu":
        return HostPages(size)
    if not torch.version.cuda:
        raise Unavailable("only NVIDIA's driver is supported")
    try:
        from devtest.operators.memory.cuda_pages import CudaPages
    except ImportError:
        raise Unavailable("the package cuda-bindings is not installed") from None
    return CudaPages(size, device)


@dataclass
class AgainstPage:
    """An allocator for the Checker, whose tensors end where their memory does, or start there."""

    at_end: bool
    alignment: int
    _given: list[tuple[AddressRange, int]] = field(default_factory=list)

    def __call__(self, size: int, device: torch.device) -> tuple[torch.Tensor, int]:
        size = max(size + -size % self.alignment, self.alignment)
        # The third margin leaves room for rounding up to whole pages.
        addresses = _reserve(size + 3 * _MARGIN, device)
        pages = size + -size % addresses.page
        addresses.map(_MARGIN, pages)
        self._given.append((addresses, pages))
        return addresses.tensor(_MARGIN, pages), pages - size if self.at_end else 0

    def stray_access(self) -> str | None:
        """Where a page outside was touched, on a device that survives that."""
        for addresses, pages in self._given:
            if past := addresses.touched(_MARGIN + pages, _MARGIN):
                return f"past the end{_reach(past.stop, addresses.page)}"
            if before := addresses.touched(0, _MARGIN):
                return f"before the start{_reach(_MARGIN // addresses.page - before.start, addresses.page)}"
        return None


def _reach(pages: int, page: int) -> str:
    return f", by more than {(pages - 1) * page:,} bytes," if pages > 1 else ""


def stride_to_overflow(rows: int) -> int:
    """A stride that fits in an int32, and puts the last row past 2^32 elements if it can, and else past 2^31."""
    reach = _WRAP if rows > 4 else _WRAP // 2
    return (reach // (rows - 1) // 256 + 1) * 256


def with_row_stride(tensor: torch.Tensor, axis: int, stride: int) -> torch.Tensor:
    """A copy with this stride on one axis, and the other axes packed into each row. Only the rows take memory.

    Where a row's offset lands if it wraps around at 32 bits, there is poison.
    """
    size, first_row = tensor.itemsize, torch.empty(tensor.select(axis, 0).shape, device="meta")
    row, strides = first_row.numel(), (*first_row.stride()[:axis], stride, *first_row.stride()[axis:])
    starts = [number * stride for number in range(tensor.shape[axis])]
    wrapped = [(start + _WRAP // 2) % _WRAP - _WRAP // 2 for start in starts if start >= _WRAP // 2]
    before, extent = _WRAP // 2 * size, (starts[-1] + row) * size
    addresses = _reserve(before + extent + _MARGIN, tensor.device)
    for start in (*wrapped, *starts):
        addresses.map(before + start * size, row * size)
    for start in wrapped:
        addresses.tensor(before + start * size, row * size).fill_(255)  # NaN in every float format
    spread = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return spread.set_(addresses.tensor(before, extent).untyped_storage(), 0, tensor.shape, strides).copy_(tensor)
