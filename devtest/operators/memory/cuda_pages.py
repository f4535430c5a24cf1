"""Address ranges on a CUDA device, through the driver's virtual memory functions. A stray access is a fault."""

import contextlib
import weakref
from typing import Any

import torch
from cuda.bindings import driver

from devtest.operators.memory.address_range import AddressRange, Unavailable


def _call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise Unavailable(f"{function.__name__} gave {status.name}")
    return results[0] if results else None


def _locate(described: Any, device: torch.device) -> None:
    described.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    described.location.id = device.index


class _Bytes:
    """What torch takes an address through. The tensor keeps it, and so the range, alive."""

    def __init__(self, owner: AddressRange, address: int, size: int) -> None:
        self._owner = owner
        self.__cuda_array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}


class CudaPages(AddressRange):
    def __init__(self, size: int, device: torch.device) -> None:
        self._device = device
        self._properties, self._access = driver.CUmemAllocationProp(), driver.CUmemAccessDesc()
        self._properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        self._access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        _locate(self._properties, device)
        _locate(self._access, device)
        least = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        self.page = int(_call(driver.cuMemGetAllocationGranularity, self._properties, least))
        size += -size % self.page
        self._address = int(_call(driver.cuMemAddressReserve, size, 0, 0, 0))
        self._mapped: set[int] = set()
        weakref.finalize(self, _release, device, self._address, size, self._mapped, self.page).atexit = False

    def map(self, start: int, size: int) -> None:
        for page in range(start // self.page, -(-(start + size) // self.page)):
            if (address := self._address + page * self.page) in self._mapped:
                continue
            memory = _call(driver.cuMemCreate, self.page, self._properties, 0)
            try:
                _call(driver.cuMemMap, address, self.page, 0, memory, 0)
            finally:
                driver.cuMemRelease(memory)  # the mapping holds it from here on
            self._mapped.add(address)
            _call(driver.cuMemSetAccess, address, self.page, [self._access], 1)

    def tensor(self, start: int, size: int) -> torch.Tensor:
        with torch.cuda.device(self._device):
            return torch.as_tensor(_Bytes(self, self._address + start, size), device=self._device)


def _release(device: torch.device, address: int, size: int, mapped: set[int], page: int) -> None:
    # After a fault every call fails, and the memory goes with the process.
    with contextlib.suppress(RuntimeError):
        torch.cuda.synchronize(device)
    for each in mapped:
        driver.cuMemUnmap(each, page)
    driver.cuMemAddressFree(address, size)
