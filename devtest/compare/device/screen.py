"""A fast first pass on the device, in the data's own precision. It names the regions that might hold a mismatch."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from devtest.compare.dense.tiles import Tile, as_words, cut_up, whole_of
from devtest.compare.dense.verdicts import same_values
from devtest.compare.device import fused
from devtest.compare.device.errors import MEMORY, region_size
from devtest.compare.device.self_check import computes_in
from devtest.compare.rule import Rule
from devtest.tensors.formats import FLOAT_FORMATS
from devtest.tensors.groups import integral_types_and, is_integral

_PROMOTED_EXACTLY = frozenset(integral_types_and(torch.bool))
# From this many bytes on, reading integers eight bytes at a time repays the making of the views.
_WORTH_WORDS = 2**24


@dataclass(frozen=True)
class _Test:
    """A region surely passes if its `peak` is at most `limit`. A NaN never is.

    Attributes:
        peak: Takes both sides, and whether to leave out the elements that are the same, NaNs and infinities among them.
        memory: The bytes that it holds for each element.
        launches, passes: How many more kernels and passes over one side it takes than the fused kernel.
    """

    peak: Callable[[torch.Tensor, torch.Tensor, bool], torch.Tensor]
    limit: float
    memory: int
    launches: int = 0
    passes: int = 0


def regions_in_doubt(actual: torch.Tensor, expected: torch.Tensor, rule: Rule) -> list[Tile]:
    """If the first test passes everything, it synchronizes once."""
    if fused.is_ready(actual, expected):
        return fused.regions_in_doubt(actual, expected, rule)
    if not (tests := _tests(rule, actual.dtype, expected.dtype, actual.device)):
        return [whole_of(actual.shape)]
    first, second = tests
    # A lazy conjugation or negation is resolved in a copy.
    is_lazy = actual.is_conj() or actual.is_neg() or expected.is_conj() or expected.is_neg()
    limit = MEMORY // (first.memory + (2 * (actual.itemsize + expected.itemsize) if is_lazy else 0))
    regions = None if actual.numel() <= limit else cut_up([whole_of(actual.shape)], limit, actual, expected)
    if not (doubts := _run(first, actual, expected, regions, skips_same=False)):
        return []
    regions = [region for region, _ in doubts]
    parts = cut_up(regions, region_size(actual.dtype, expected.dtype), actual, expected)
    may_hold_specials = any(math.isnan(peak) or (peak is True and rule.equal_nan) for _, peak in doubts)
    skips_same = may_hold_specials and actual.is_floating_point() and expected.is_floating_point()
    if second is first and not skips_same and len(parts) == len(regions):
        return regions
    return [region for region, _ in _run(second, actual, expected, parts, skips_same)]


def _run(
    test: _Test, actual: torch.Tensor, expected: torch.Tensor, regions: Sequence[Tile] | None, skips_same: bool
) -> list[tuple[Tile, float]]:
    """The regions that do not pass, with their peaks. With no regions it takes the whole, and spares the slicing."""
    if regions is None:
        peak = test.peak(actual, expected, skips_same).item()
        fused.note_saving(actual, expected, test.launches, test.passes * actual.nbytes)
        return [] if peak <= test.limit else [(whole_of(actual.shape), peak)]
    parts = [(actual[region], expected[region]) for region in regions]
    first, *rest = (test.peak(*pair, skips_same) for pair in parts)
    peaks = torch.stack([first, *rest]).tolist() if rest else [first.item()]
    fused.note_saving(actual, expected, test.launches * len(parts), test.passes * sum(part.nbytes for part, _ in parts))
    return [(region, peak) for region, peak in zip(regions, peaks, strict=True) if not peak <= test.limit]


@functools.lru_cache(maxsize=256)
def _tests(rule: Rule, actual: torch.dtype, expected: torch.dtype, device: torch.device) -> tuple[_Test, _Test] | None:
    """The cheapest test that may well pass everything, and the one that passes most. None if there is no sound one."""
    work = _work_dtype(actual), _work_dtype(expected)
    are_comparable = actual == expected or _PROMOTED_EXACTLY.issuperset((actual, expected))
    if are_comparable and (rule.is_equality or None in work):
        equality = _Test(functools.partial(_differ, rule), 0, 4 if actual.is_floating_point else 1)
        return (equality, equality) if computes_in(device, work[0] if actual in FLOAT_FORMATS else None) else None
    if work[0] is None or work[1] is None or actual.is_complex != expected.is_complex:
        return None
    if not (computes_in(device, work[0]) and computes_in(device, work[1])):
        return None
    return _tolerance_tests(rule, (actual, expected), (work[0], work[1]))


def _work_dtype(dtype: torch.dtype) -> torch.dtype | None:
    """A float that torch computes in, and that holds each of these values, or each part of them."""
    if is_integral(dtype):
        return {1: torch.float32, 2: torch.float32, 4: torch.float64}.get(dtype.itemsize)
    return torch.float32 if dtype.itemsize == 1 else dtype.to_real()


def _tolerance_tests(
    rule: Rule, dtypes: tuple[torch.dtype, torch.dtype], work: tuple[torch.dtype, torch.dtype]
) -> tuple[_Test, _Test]:
    rtol, atol = rule.floats
    is_complex = dtypes[0].is_complex
    if is_complex and not rule.by_parts:
        atol *= 0.7  # parts that are each within atol / sqrt(2) make a modulus within atol
    # No step is less precise than `expected`, and three steps round by less than two of its ulps.
    form = FLOAT_FORMATS[work[1]]
    shrink = 1 - max(2 * form.spacing(1), 2.0**-20)
    copies = sum(wide.itemsize for dtype, wide in zip(dtypes, work, strict=True) if wide != dtype.to_real())
    parts = 2 if is_complex else 1
    memory = parts * (torch.promote_types(*work).itemsize + copies)

    def peak(offset: float | None, actual: torch.Tensor, expected: torch.Tensor, skips_same: bool) -> torch.Tensor:
        """The greatest `|actual - expected|` or, with an offset, the greatest ratio of it to `|expected| + offset`."""
        actual, expected = _operand(actual, work[0]), _operand(expected, work[1])
        errors = actual - expected
        if offset is not None:
            errors /= expected.abs().add_(offset)
        if skips_same:
            errors.masked_fill_(same_values(actual, expected, rule), 0)
        return torch.linalg.vector_norm(errors, math.inf)  # type: ignore[no-any-return]

    # Between integers the difference is exact, and often just atol.
    distance = math.floor(min(rule.atol, 2**40)) if all(map(is_integral, dtypes)) else atol * shrink
    absolute = _Test(functools.partial(peak, None), distance, memory, passes=2)
    if rtol < form.smallest_normal:  # a ratio so small could underflow
        return absolute, absolute
    # The dtype holds the offset, and adding it overflows nothing.
    offset = form.round_down(min(atol / rtol, form.spacing(form.highest) / 4))
    relative = _Test(functools.partial(peak, offset), rtol * shrink, memory + parts * work[1].itemsize, 3, 9)
    rounding_at_one = max(FLOAT_FORMATS[dtype].spacing(1) for dtype in work)
    return absolute if atol >= rounding_at_one else relative, relative


def _operand(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if values.dtype is dtype:
        return values
    return torch.view_as_real(values.resolve_conj()) if values.is_complex() else values.to(dtype)


def _differ(rule: Rule, actual: torch.Tensor, expected: torch.Tensor, skips_same: bool) -> torch.Tensor:
    if skips_same:
        return torch.logical_not(same_values(actual, expected, rule).all())
    if actual.nbytes >= _WORTH_WORDS and actual.dtype is expected.dtype and is_integral(actual.dtype):
        actual, expected = as_words(actual, expected) or (actual, expected)
    return (actual != expected).any()
