"""Where the elements of a tensor lie in memory."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from devtest.settings import unknown

CONTIGUOUS = "contiguous"
MISALIGNED = "misaligned"
AS_GIVEN = "as_given"
UNUSUAL = ("strided", "transposed", "padded", "channels_last", MISALIGNED)
EXPANDED = {"expanded": slice(None), "expanded along its last axis": slice(-1, None), "expanded along axis 0": slice(1)}
"""The axes that have a stride of 0, as in the gradient from `sum()`, `sum(-1)` and `sum(0)`."""


@dataclass(frozen=True)
class Placement:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    """Elements past an aligned address."""

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> int:
        """Elements from the first to the last, gaps included."""
        return self.count and 1 + sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))

    @property
    def distinct(self) -> tuple[slice, ...]:
        """An index that takes one of the elements that share an address."""
        return tuple(slice(None) if step else slice(1) for step in self.strides)

    @property
    def addresses(self) -> tuple[int, ...]:
        """Equal for two placements of one shape that put every element in the same place."""
        steps = (step for size, step in zip(self.shape, self.strides, strict=True) if size > 1)
        return (self.offset, *steps) if self.count else ()


def parse_layouts(names: str | Iterable[str]) -> tuple[str, ...]:
    known = (CONTIGUOUS, *UNUSUAL, AS_GIVEN)
    words = names.split(",") if isinstance(names, str) else names
    parsed = tuple(dict.fromkeys(str(word).strip().lower().replace(" ", "_").replace("-", "_") for word in words))
    for name in parsed or ("",):
        if name not in known:
            raise unknown("layout", name, known)
    return parsed


def place(shape: tuple[int, ...], layout: str, salt: int = 0) -> Placement:
    """`salt` varies the gaps, so that a kernel cannot use one argument's strides for another."""
    order = list(range(len(shape)))
    if layout in EXPANDED:
        return Placement(shape, _strides(shape, [axis for axis in order if axis not in order[EXPANDED[layout]]], 1, 0))
    if layout == "transposed":
        order[-2:] = reversed(order[-2:])
    elif layout == "channels_last" and len(shape) > 2:
        order.append(order.pop(1))
    step = 2 + salt % 2 if layout == "strided" else 1
    padding = 1 + salt if layout == "padded" else 0
    return Placement(shape, _strides(shape, order, step, padding), int(layout == MISALIGNED))


def _strides(shape: Sequence[int], outermost_first: Sequence[int], step: int, padding: int) -> tuple[int, ...]:
    strides = [0] * len(shape)
    for axis in reversed(outermost_first):
        strides[axis] = step
        step = step * max(shape[axis], 1) + (padding if shape[axis] > 1 else 0)
    return tuple(strides)
