"""Address ranges on the CPU. A stray access does not fault there: it leaves a page resident, which is seen afterwards.

So the process survives, and the failure can say which tensor was overrun, and how far.
"""

import ctypes
import mmap

import numpy as np
import torch

from devtest.operators.memory.address_range import AddressRange, Unavailable

_MAP_NORESERVE = 0x4000  # which Python names from 3.13


class HostPages(AddressRange):
    page = mmap.PAGESIZE

    def __init__(self, size: int) -> None:
        try:
            self._memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
            # With a huge page, one touch would make its neighbours resident too.
            self._memory.madvise(mmap.MADV_NOHUGEPAGE)
        except OSError as error:
            raise Unavailable(f"the system will not reserve {size / 2**30:.3g} GiB of addresses: {error}") from None
        self._address = self.tensor(0, 1).data_ptr()
        if self.touched(0, self.page):
            raise Unavailable("this system reports untouched pages as resident")

    def map(self, start: int, size: int) -> None:
        pass

    def tensor(self, start: int, size: int) -> torch.Tensor:
        return torch.frombuffer(self._memory, dtype=torch.uint8, offset=start, count=size)

    def touched(self, start: int, size: int) -> range | None:
        resident = np.zeros(size // self.page, np.uint8)
        pointers = ctypes.c_void_p(self._address + start), ctypes.c_size_t(size), ctypes.c_void_p(resident.ctypes.data)
        if ctypes.CDLL(None).mincore(*pointers):
            raise Unavailable("this system does not say which pages are resident")
        pages = np.flatnonzero(resident & 1)
        return range(int(pages[0]), int(pages[-1]) + 1) if len(pages) else None
