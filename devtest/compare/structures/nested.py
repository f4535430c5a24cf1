"""Compares the values of nested tensors whose components match in shape."""

import bisect
import itertools
from collections.abc import Iterator, Sequence

import torch

from devtest.compare.dense.tiles import unravel
from devtest.compare.engine import COPIED_REGION, find_mismatches
from devtest.compare.mismatches import Index, Mismatches
from devtest.compare.rule import Rule

Components = Sequence[torch.Tensor]


def find_nested_mismatches(actual: Components, expected: Components, rule: Rule) -> Mismatches | None:
    sizes = [component.numel() for component in actual]
    total, found = sum(sizes), None
    for batch in _batches(sizes):
        if more := _in_batch(actual[batch], expected[batch], batch.start, total, rule):
            found = more if found is None else found.joined(more, rule)
    return found


def _batches(sizes: Sequence[int]) -> Iterator[slice]:
    """Runs of components that are small enough to be copied together. A large one stands alone."""
    first = held = 0
    for number, size in enumerate(sizes):
        if number > first and held + size > COPIED_REGION:
            yield slice(first, number)
            first, held = number, 0
        held += size
    if sizes:
        yield slice(first, len(sizes))


def _in_batch(actual: Components, expected: Components, first: int, total: int, rule: Rule) -> Mismatches | None:
    if len(actual) == 1:
        found = find_mismatches(actual[0], expected[0], rule)
        return found and found.relocated(lambda index: (first, *index), total)

    def locate(index: Index) -> Index:
        starts = [0, *itertools.accumulate(component.numel() for component in actual)]
        number = bisect.bisect_right(starts, index[0]) - 1
        return (first + number, *unravel(index[0] - starts[number], actual[number].shape))

    left, right = (torch.cat([component.reshape(-1) for component in side]) for side in (actual, expected))
    found = find_mismatches(left, right, rule)
    return found and found.relocated(locate, total)
