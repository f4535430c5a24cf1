"""Working memory that is reused between comparisons, since fresh pages cost more than the arithmetic."""

import math

import numpy as np

from devtest.compare.dense.verdicts import Array

# Elements per tile: the screen's arrays then stay in the cache, and its calls cost little beside their work.
TILE = 2**17

BOOL = np.dtype(bool)
CACHE_LINE = 64
_Shape = tuple[int, ...]


def aligned_bytes(size: int) -> Array:
    """At least so many, from the start of a cache line."""
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :]


class Buffers:
    """Arrays for one tile. `borrow()` gives a set that no other thread has until `give_back()`."""

    def __init__(self) -> None:
        self._memory: dict[str, Array] = {}
        self._screen_key: object = None
        self._screen_arrays: tuple[Array, Array, Array]

    def array(self, name: str, shape: _Shape, dtype: np.dtype[np.generic]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        memory = self._memory.get(name)
        if memory is None or len(memory) < size:
            memory = self._memory[name] = aligned_bytes(size)
        return np.ndarray(shape, dtype, memory)

    def for_screen(self, shape: _Shape, dtype: np.dtype[np.generic]) -> tuple[Array, Array, Array]:
        if self._screen_key != (shape, dtype):
            mask = self.array("cleared", shape, BOOL)
            self._screen_arrays = self.array("distance", shape, dtype), self.array("allowed", shape, dtype), mask
            self._screen_key = (shape, dtype)
        return self._screen_arrays

    def give_back(self) -> None:
        _idle.append(self)


_idle: list[Buffers] = []


def borrow() -> Buffers:
    try:
        return _idle.pop()
    except IndexError:
        return Buffers()
