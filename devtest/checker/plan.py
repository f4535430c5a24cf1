"""Which data and which layouts a check tries."""

import math
from collections.abc import Iterator, Mapping, Sequence

import torch

from devtest.checker import data_patterns, traits
from devtest.checker.call import Call
from devtest.checker.case import Case
from devtest.checker.data_patterns import Pattern
from devtest.checker.drawing import holds_zero
from devtest.checker.layouts import CONTIGUOUS, MISALIGNED, UNUSUAL
from devtest.checker.options import Options
from devtest.checker.poison import Fill
from devtest.checker.specs import Input, TensorSpec
from devtest.tensors import is_integral

# Up to this many elements a run costs next to nothing, so each argument tries each layout by itself.
_FEW_ELEMENTS = 2**15
# Among more, random data puts the greatest term of some output at an end.
_FEW_OUTPUTS = 2**10

# A read past the end of a minimum or maximum shows only with poison that beats all the data.
_FILLS = {
    data_patterns.POSITIVE: Fill.LOW,
    data_patterns.NEGATIVE: Fill.HIGH,
    data_patterns.FAR: Fill.HIGH,
    data_patterns.SMALL: Fill.MODEST,
}


def is_small(specs: Mapping[str, TensorSpec]) -> bool:
    return sum(math.prod(spec.shape) for spec in specs.values()) <= _FEW_ELEMENTS


def _huge(call: Call, options: Options, first: Case) -> Sequence[Pattern]:
    """As large as a correct kernel must take."""
    if options.compute_dtype not in (None, torch.bfloat16, torch.float32, torch.float64):
        return []
    if traits.only_selects(first):
        return data_patterns.LIMITS
    dtypes = {spec.dtype.to_real() for spec in call.specs.values()}
    if torch.float16 not in dtypes:
        # With more values or fewer digits, rounding decides which is greatest, and that excuses any softmax.
        floats = [spec.dtype for spec in call.inputs.values() if not is_integral(spec.dtype)]
        shows_a_mask = floats in ([torch.float32], [torch.float64]) and is_small(call.inputs)
        return [data_patterns.FAR, *[data_patterns.PAST_A_MASK] * shows_a_mask]
    return [] if dtypes & {torch.bfloat16, torch.float32, torch.float64} else [data_patterns.FAR_IN_HALF]


def _varied(call: Call, options: Options, first: Case) -> Iterator[Pattern]:
    free = [spec for spec in call.inputs.values() if spec.is_free]
    floats = [spec for spec in free if not is_integral(spec.dtype)]
    sizes = [math.prod(spec.shape) for spec in free]
    fewest = min((x.numel() for x in first.expected.values() if x is not None and x.numel()), default=math.inf)
    is_reduction = max(sizes) > 8 * fewest
    # A dropped term would show on the large values too, and be taken for an overflow.
    ends = [data_patterns.HEAVY_ENDS] * bool(floats)
    if is_reduction and (is_small(call.specs) or fewest < _FEW_OUTPUTS):
        ends += data_patterns.SPIKED
    if is_reduction and any(spec.dtype == torch.bool for spec in free):
        ends += data_patterns.SPIKED_MASKS
    yield data_patterns.POSITIVE
    # The offset values of a lone input are all negative too.
    if is_small(call.specs) or len(free) > 1 or not floats or floats[0].low is not None:
        yield data_patterns.NEGATIVE
    yield from (*ends * is_reduction, data_patterns.LARGE)
    if floats:
        yield from (data_patterns.OFFSET, data_patterns.SMALL, *ends * (not is_reduction))
    if any(max(map(abs, spec.range)) > data_patterns.LARGE_MAGNITUDE for spec in floats):
        yield from _huge(call, options, first)
    if any(map(holds_zero, floats)):
        yield data_patterns.ZEROS
        if options.verify is None and traits.finds_one_position(first):
            yield data_patterns.TIES
    if floats and traits.rounds_to_nearest(first):
        yield data_patterns.HALVES


def later_data(call: Call, options: Options, first: Case) -> Iterator[tuple[Pattern, Fill]]:
    """What follows the ordinary values of `first`."""
    inputs, special_values = call.inputs, options.special_values
    free = [spec for spec in inputs.values() if spec.is_free]
    for pattern in _varied(call, options, first) if free else ():
        yield pattern, _FILLS.get(pattern, Fill.NAN)
    drawn = {name: spec for name, spec in inputs.items() if spec.data is None}
    if drawn and not free:
        yield data_patterns.NORMAL, Fill.HIGH
    floats = [name for name, spec in drawn.items() if not is_integral(spec.dtype) and special_values]
    for name in floats:
        for values in data_patterns.SPECIAL_VALUES:
            if values != data_patterns.DENORMALS or name == floats[-1]:
                yield data_patterns.special(name, values), Fill.MODEST


def _other_layouts(spec: TensorSpec) -> list[str]:
    """Without those that come to the same thing for this shape."""
    by_addresses = {spec.placement(spec.plain_layout).addresses: spec.plain_layout}
    for layout in spec.layouts or (CONTIGUOUS, *UNUSUAL):
        if layout != "channels_last" or spec.layouts or len(spec.shape) in (4, 5):
            by_addresses.setdefault(spec.placement(layout).addresses, layout)
    return list(by_addresses.values())[1:]


def layout_groups(specs: Mapping[str, TensorSpec]) -> list[dict[str, str]]:
    """Each gives some arguments an unusual layout for one run. Every argument meets every layout of its own."""
    others = {name: _other_layouts(spec) for name, spec in specs.items()}
    if is_small(specs):
        singles = [
            {name: layout} for layout in (CONTIGUOUS, *UNUSUAL, "as_given") for name in specs if layout in others[name]
        ]
        # Some kernels take another path when all their arguments agree.
        alike = [{name: layout for name in specs if layout in others[name]} for layout in UNUSUAL]
        return singles + [group for group in alike if len(group) > 1]
    # Neighbours get different layouts, or a kernel that ignores them all might come out right.
    strided = {name: [layout for layout in layouts if layout != MISALIGNED] for name, layouts in others.items()}
    rounds = max(map(len, strided.values()), default=0)
    groups = [
        {
            name: layouts[turn]
            for place, (name, layouts) in enumerate(strided.items())
            if (turn := (run + place) % rounds) < len(layouts)
        }
        for run in range(rounds)
    ]
    # A path that assumes alignment is often reached only by contiguous arguments, or guarded by the inputs' alone.
    misaligned = [name for name in specs if MISALIGNED in others[name]]
    for is_input in (True, False):
        groups.append({name: MISALIGNED for name in misaligned if isinstance(specs[name], Input) == is_input})
    return [group for group in groups if group]
