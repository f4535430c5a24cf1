"""Settles the regions that might hold a mismatch on their device. Only statistics and a few elements cross."""

import operator
from collections.abc import Sequence

import numpy as np
import torch

from devtest.compare.dense.reading import to_array
from devtest.compare.dense.summary import Summary, indices_of, sample_of
from devtest.compare.dense.tiles import RUN, Tile, cut_up, unravel, whole_of
from devtest.compare.dense.verdicts import Array, judge
from devtest.compare.device import fused
from devtest.compare.device.errors import Errors, measure, region_size
from devtest.compare.device.self_check import can_judge_exactly
from devtest.compare.mismatches import Index, Sample
from devtest.compare.rule import Number, Rule

# Up to this many suspects of a region come to the host, which is quicker than summing them up where they are.
FEW = 2**10
# How many more kernels, and bytes an element, `measure` takes than the fused kernel.
_LAUNCHES, _BYTES = 14, 190


def summarize(actual: torch.Tensor, expected: torch.Tensor, regions: Sequence[Tile], summary: Summary) -> list[Tile]:
    """Adds the mismatches of these regions to the summary. Returns the regions that only the host can judge."""
    if not can_judge_exactly(actual, expected):
        return list(regions)
    rule = summary.rule
    if actual.is_contiguous() and expected.is_contiguous() and fused.is_ready(actual, expected):
        regions = [
            region
            for region in _ends_first(cut_up(regions, fused.REGION, actual, expected))
            if not _add(actual, expected, region, fused.measure(actual[region], expected[region], rule), summary)
        ]
    left = []
    for region in _ends_first(cut_up(regions, region_size(actual.dtype, expected.dtype), actual, expected)):
        if not _add(actual, expected, region, measure(actual[region], expected[region], rule), summary):
            left.append(region)
        fused.note_saving(actual, expected, _LAUNCHES, _BYTES * actual[region].numel())
    return left


def _ends_first(regions: list[Tile]) -> list[Tile]:
    """Once both ends of a tensor are full of mismatches, no region between them can change where they lie."""
    return regions[-1:] + regions[:-1]


def _add(actual: torch.Tensor, expected: torch.Tensor, region: Tile, errors: Errors, summary: Summary) -> bool:
    """False, with nothing added, if the errors leave too many elements in doubt."""
    if not errors.count:
        return True
    actual, expected, origin = actual[region], expected[region], tuple(cut.start for cut in region)
    if errors.count <= FEW:
        found = errors.suspects.view(-1).nonzero().view(-1)
        positions, *values = _elements(actual, expected, found)
        summary.add_few(indices_of(positions, actual.shape, origin), *values)
        return True
    if not errors.is_exact:
        return False
    _rank(actual, expected, origin, errors.peaks, summary)
    if errors.special is not None:

        def sample(position: int) -> Sample:
            values = _slices(actual, expected, [slice(position, position + 1)])
            return sample_of(indices_of(np.array([position]), actual.shape, origin), *values)(0)

        summary.add_specials(errors.special, actual, expected, origin, sample)

    def other_than(value: Number) -> torch.Tensor:
        differs = actual != torch.tensor(value, dtype=actual.dtype, device="cpu").to(actual.device)
        return differs.logical_and_(errors.suspects)

    summary.add_mask(errors.suspects, origin, errors.count, other_than)
    return True


def _rank(actual: torch.Tensor, expected: torch.Tensor, origin: Index, peaks: Array, summary: Summary) -> None:
    """The few worst elements lie in the few runs with the greatest peaks, so the host ranks those."""
    runs = {
        run
        for leaders, row in zip((summary.absolute, summary.relative), peaks, strict=True)
        for run, _ in leaders.best_of(row, leaders.bar(origin))
    }
    if runs:
        starts = [run * RUN for run in sorted(runs)]
        left, right = _slices(actual, expected, [slice(start, start + RUN) for start in starts])

        def sample(at: int) -> Sample:
            place = unravel(starts[at // RUN] + at % RUN, actual.shape)
            return Sample(tuple(map(operator.add, origin, place)), left.item(at), right.item(at))

        summary.rank(left, right, sample)


def mismatch_mask(actual: torch.Tensor, expected: torch.Tensor, rule: Rule) -> torch.Tensor:
    """For tensors of at least one element and dimension, on a device that computes in float64."""
    mask = torch.empty(actual.shape, dtype=torch.bool, device=actual.device)
    for region in cut_up([whole_of(actual.shape)], region_size(actual.dtype, expected.dtype), actual, expected):
        errors = measure(actual[region], expected[region], rule)
        if not errors.is_exact:
            found = errors.suspects.view(-1).nonzero().view(-1)
            _, left, right = _elements(actual[region], expected[region], found)
            errors.suspects.view(-1)[found] = torch.from_numpy(judge(left, right, rule).mismatched()).to(mask.device)
        mask[region] = errors.suspects
    return mask


def _elements(actual: torch.Tensor, expected: torch.Tensor, positions: torch.Tensor) -> list[Array]:
    """These flat positions, and the values of each side there."""
    taken = [[_bytes_of(side).index_select(0, positions)] for side in (actual, expected)]
    return _fetched([[_bytes_of(positions)], *taken], [positions.dtype, actual.dtype, expected.dtype])


def _slices(actual: torch.Tensor, expected: torch.Tensor, cuts: Sequence[slice]) -> list[Array]:
    """The values of each side in these ranges of flat positions."""
    taken = [[rows[cut] for cut in cuts] for rows in map(_bytes_of, (actual, expected))]
    return _fetched(taken, [actual.dtype, expected.dtype])


def _bytes_of(values: torch.Tensor) -> torch.Tensor:
    """A row for each element. torch moves bytes of any dtype, though it indexes only some dtypes."""
    plain = values.resolve_conj().resolve_neg().contiguous()
    return plain.as_strided((plain.numel(), 1), (1, 1)).view(torch.uint8)


def _fetched(groups: Sequence[Sequence[torch.Tensor]], dtypes: Sequence[torch.dtype]) -> list[Array]:
    """In one transfer, each group of pieces as one array."""
    memory = torch.cat([piece.view(-1) for group in groups for piece in group]).cpu()
    parts = memory.split([sum(piece.numel() for piece in group) for group in groups])
    return [to_array(part.clone().view(dtype)) for part, dtype in zip(parts, dtypes, strict=True)]
