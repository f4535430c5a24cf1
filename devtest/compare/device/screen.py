"""Screens two tensors where they live, so that a comparison that passes moves one flag per region to the host."""

import math
from collections.abc import Sequence

import torch

from devtest.compare.dense.tiles import Tile
from devtest.compare.dense.verdicts import EXACT_INTEGERS, ROUNDING, same_values
from devtest.compare.rule import Rule, excess
from devtest.tensors.formats import SIGNED_OF_SIZE
from devtest.tensors.groups import integral_types_and, is_integral

_HAS_EQ = integral_types_and(torch.bool)


def bytes_per_element(actual: torch.dtype, expected: torch.dtype, rule: Rule) -> int:
    """About how much memory `cleared` holds at its peak."""
    if actual == expected and is_integral(actual) and rule.is_equality:
        return 1
    if actual.is_complex or expected.is_complex:
        return 96
    return 48 if actual.is_floating_point and expected.is_floating_point else 64


def regions_in_doubt(actual: torch.Tensor, expected: torch.Tensor, regions: Sequence[Tile], rule: Rule) -> list[Tile]:
    """The regions that may hold a mismatch. It synchronizes once."""
    actual, expected = actual.detach(), expected.detach()
    flags = [cleared(actual[region], expected[region], rule).all() for region in regions]
    verdicts = [bool(flags[0])] if len(flags) == 1 else torch.stack(flags).tolist()
    return [region for region, passed in zip(regions, verdicts, strict=True) if not passed]


def cleared(actual: torch.Tensor, expected: torch.Tensor, rule: Rule) -> torch.Tensor:
    """Which elements surely match. For floats that is the rule itself, but for values near float64's overflow."""
    whole = [is_integral(values.dtype) for values in (actual, expected)]
    same = None
    if all(whole) and actual.dtype == expected.dtype:
        signed = SIGNED_OF_SIZE[actual.itemsize]
        same = actual == expected if actual.dtype in _HAS_EQ else actual.view(signed) == expected.view(signed)
        if rule.is_equality:
            return same

    wide = torch.complex128 if actual.is_complex() or expected.is_complex() else torch.float64
    left, right = actual.to(wide), expected.to(wide)
    rtol, atol = rule.floats
    if any(whole) and not (all(whole) and rtol == 0 and rule.atol == atol < EXACT_INTEGERS):
        rtol, atol = rtol * (1 - ROUNDING), atol * (1 - ROUNDING)
    if rule.by_parts and wide.is_complex:
        result = _close(left.real, right.real, rtol, atol, rule) & _close(left.imag, right.imag, rtol, atol, rule)
        if rule.equal_nan == "relaxed":
            result |= same_values(left, right, rule)
    else:
        result = _close(left, right, rtol, atol, rule)
    for values, widened, is_whole in zip((actual, expected), (left, right), whole, strict=True):
        if is_whole and values.itemsize == 8:
            result &= widened.abs() < EXACT_INTEGERS // 2  # so that the difference is exact too
    return result if same is None else result | same


def _close(actual: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float, rule: Rule) -> torch.Tensor:
    past = excess((actual - expected).abs(), expected.abs(), rtol, atol)
    result: torch.Tensor = (past <= 0) & (past > -math.inf) | same_values(actual, expected, rule)
    return result
