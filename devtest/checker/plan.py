"""Which data and which layouts a check tries."""

import math
from collections.abc import Iterator, Mapping, Sequence

import torch

from devtest.checker import patterns
from devtest.checker.call import GRAD, Call
from devtest.checker.case import Case
from devtest.checker.drawing import holds_zero
from devtest.checker.layouts import CONTIGUOUS, MISALIGNED, UNUSUAL
from devtest.checker.options import Options
from devtest.checker.patterns import Pattern
from devtest.checker.poison import Fill, bits_of
from devtest.checker.specs import Input, TensorSpec
from devtest.tensors import is_integral

# Up to this many elements a run costs next to nothing, so each argument tries each layout by itself.
_FEW_ELEMENTS = 2**15
# Among more, random data puts the greatest term of some output at an end.
_FEW_OUTPUTS = 2**10

# A read past the end of a minimum or maximum shows only with poison that beats all the data.
_FILLS = {
    patterns.POSITIVE: Fill.LOW,
    patterns.NEGATIVE: Fill.HIGH,
    patterns.FAR: Fill.HIGH,
    patterns.SMALL: Fill.MODEST,
}


def is_small(specs: Mapping[str, TensorSpec]) -> bool:
    return sum(math.prod(spec.shape) for spec in specs.values()) <= _FEW_ELEMENTS


def _holds_size(values: torch.Tensor, size: torch.Tensor) -> bool:
    if (stored := size.to(values.dtype)).double() != size:
        return False
    cells = bits_of(values).numpy()
    return any((cells == bits_of(signed.to(stored.dtype)).item()).any() for signed in (size, -size))


def _only_selects(first: Case) -> bool:
    """Whether the operator seems to move and choose values, with no arithmetic that could overflow."""
    floats = [x for x in first.inputs.values() if x.is_floating_point() and x.numel()]
    answers = [x for name, x in first.expected.items() if x is not None and x.numel() and not name.endswith(GRAD)]

    def is_chosen(answer: torch.Tensor) -> bool:
        few = answer.view(-1)[:: 1 + answer.numel() // 31]
        if not answer.is_floating_point():  # positions
            is_position = answer.dtype == torch.int64 and 0 <= int(few.min()) <= int(few.max()) < floats[0].numel()
            return is_position and len(floats) == 1
        sizes = few[few != 0][:8].double().abs()
        return len(sizes) > 0 and all(any(_holds_size(x, size) for x in floats) for size in sizes)

    return bool(floats and answers) and all(map(is_chosen, answers))


def _huge(call: Call, options: Options, first: Case) -> Sequence[Pattern]:
    """As large as a correct kernel must take."""
    if options.compute_dtype not in (None, torch.bfloat16, torch.float32, torch.float64):
        return []
    if _only_selects(first):
        return patterns.LIMITS
    dtypes = {spec.dtype.to_real() for spec in call.specs.values()}
    if torch.float16 not in dtypes:
        return [patterns.FAR]
    return [] if dtypes & {torch.bfloat16, torch.float32, torch.float64} else [patterns.FAR_IN_HALF]


def _varied(call: Call, options: Options, first: Case) -> Iterator[Pattern]:
    free = [spec for spec in call.inputs.values() if spec.is_free]
    floats = [spec for spec in free if not is_integral(spec.dtype)]
    sizes = [math.prod(spec.shape) for spec in free]
    fewest = min((x.numel() for x in first.expected.values() if x is not None and x.numel()), default=math.inf)
    is_reduction = max(sizes) > 8 * fewest
    # A dropped term would show on the large values too, and be taken for an overflow.
    ends = [patterns.HEAVY_ENDS] * bool(floats)
    if is_reduction and (is_small(call.specs) or fewest < _FEW_OUTPUTS):
        ends += patterns.SPIKED
    if is_reduction and any(spec.dtype == torch.bool for spec in free):
        ends += patterns.SPIKED_MASKS
    yield patterns.POSITIVE
    # The offset values of a lone input are all negative too.
    if is_small(call.specs) or len(free) > 1 or not floats or floats[0].low is not None:
        yield patterns.NEGATIVE
    yield from (*ends * is_reduction, patterns.LARGE)
    if floats:
        yield from (patterns.OFFSET, patterns.SMALL, *ends * (not is_reduction))
    if any(max(map(abs, spec.range)) > patterns.LARGE_MAGNITUDE for spec in floats):
        yield from _huge(call, options, first)
    if any(map(holds_zero, floats)):
        yield patterns.ZEROS


def later_data(call: Call, options: Options, first: Case) -> Iterator[tuple[Pattern, Fill]]:
    """What follows the ordinary values of `first`."""
    inputs, special_values = call.inputs, options.special_values
    free = [spec for spec in inputs.values() if spec.is_free]
    for pattern in _varied(call, options, first) if free else ():
        yield pattern, _FILLS.get(pattern, Fill.NAN)
    drawn = {name: spec for name, spec in inputs.items() if spec.data is None}
    if drawn and not free:
        yield patterns.NORMAL, Fill.HIGH
    floats = [name for name, spec in drawn.items() if not is_integral(spec.dtype) and special_values]
    for name in floats:
        for values in patterns.SPECIAL_VALUES:
            if values != patterns.DENORMALS or name == floats[-1]:
                yield patterns.special(name, values), Fill.MODEST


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
