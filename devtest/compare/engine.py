"""Compares the values of two dense tensors or arrays in bounded memory, one region at a time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from devtest.compare.dense.packed import Packed, read, unpacked
from devtest.compare.dense.reading import MAX_DIMENSIONS, Dense, needs_copy, stored, strides_of, to_lists
from devtest.compare.dense.tiles import Tile, extents_of, memory_order, subdivided, tiles
from devtest.compare.host.shortcuts import passes_quickly
from devtest.compare.mismatches import Mismatches, Sample
from devtest.compare.rule import Rule
from devtest.compare.torch_modes import without_modes

# Elements per region, where they are read in place, and where they must be widened or fetched from a device.
REGION = 2**20
COPIED_REGION = 2**19
DEVICE_BYTES = 48 * 2**20


@without_modes
def find_mismatches(actual: Dense | Packed, expected: Dense | Packed, rule: Rule) -> Mismatches | None:
    """How two tensors or arrays of one shape differ under `rule`, or None if they match."""
    if actual.shape != expected.shape:
        raise ValueError(f"the shapes must match, but are {tuple(actual.shape)} and {tuple(expected.shape)}")
    if isinstance(actual, Packed) or isinstance(expected, Packed) or not passes_quickly(actual, expected, rule):
        return scan_regions(actual, expected, rule)
    return None


@np.errstate(all="ignore")
def scan_regions(actual: Dense | Packed, expected: Dense | Packed, rule: Rule) -> Mismatches | None:
    """`find_mismatches` without its checks and shortcuts."""
    from devtest.compare.host.scan import Scan

    if 0 in actual.shape:
        return None
    if len(actual.shape) >= MAX_DIMENSIONS and 1 in actual.shape:
        return _scan_squeezed(actual, expected, rule)
    actual, expected = unpacked(actual), unpacked(expected)
    shape = tuple(actual.shape)
    if isinstance(actual, Packed) or isinstance(expected, Packed):
        straight = tuple(range(len(shape)))
        regions = list(tiles(shape, COPIED_REGION, straight, straight))
    elif not shape:
        return _compare_scalars(actual[None], expected[None], rule)
    else:
        if not (needs_copy(actual) or needs_copy(expected)):
            actual, expected = stored(actual), stored(expected)
        regions = _regions(actual, expected, rule)
    scan = Scan(shape, rule)
    for region in regions:
        scan.cover(read(actual, region), read(expected, region), tuple(cut.start for cut in region))
    return scan.finish()


def _scan_squeezed(actual: Dense | Packed, expected: Dense | Packed, rule: Rule) -> Mismatches | None:
    """For more dimensions than numpy has. Memory is too small for so many that are longer than 1."""
    shape = tuple(actual.shape)

    def restored(short: Iterable[Any], filler: Any) -> tuple[Any, ...]:
        rest = iter(short)
        return (*(filler if size == 1 else next(rest) for size in shape), *rest)

    def squeezed(values: Dense | Packed) -> Dense | Packed:
        if not isinstance(values, Packed):
            return values.squeeze()
        unpack, short = values.unpack, tuple(size for size in shape if size > 1)
        return Packed(short, lambda region: unpack(restored(region, slice(0, 1))).reshape(extents_of(region, short)))

    found = scan_regions(squeezed(actual), squeezed(expected), rule)
    return found and found.relocated(lambda index: restored(index, 0), found.total)


def _compare_scalars(actual: Dense, expected: Dense, rule: Rule) -> Mismatches | None:
    if _regions(actual, expected, rule):
        left, right = (to_lists(values, flat=True)[0] for values in (actual, expected))
        if not rule.accepts(left, right):
            return Mismatches.of_samples([Sample((), left, right)], 1, rule)
    return None


def _regions(actual: Dense, expected: Dense, rule: Rule) -> list[Tile]:
    """The regions that the host has to look at."""
    orders = [memory_order(values.shape, strides_of(values)) for values in (actual, expected)]
    if isinstance(actual, torch.Tensor) and isinstance(expected, torch.Tensor) and _share_a_gpu(actual, expected):
        from devtest.compare.device import screen

        limit = DEVICE_BYTES // screen.bytes_per_element(actual.dtype, expected.dtype, rule)
        doubted = screen.regions_in_doubt(actual, expected, list(tiles(actual.shape, limit, *orders)), rule)
        # The host takes smaller regions than the device, and only those that a second look still doubts.
        parts = [part for region in doubted for part in subdivided(region, actual.shape, COPIED_REGION, *orders)]
        return doubted if len(parts) == len(doubted) else screen.regions_in_doubt(actual, expected, parts, rule)
    return list(tiles(actual.shape, COPIED_REGION if needs_copy(actual) or needs_copy(expected) else REGION, *orders))


def _share_a_gpu(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    # Other accelerators may lack float64, so their values come to the host.
    return actual.is_cuda and actual.device == expected.device and not (actual.is_quantized or expected.is_quantized)
