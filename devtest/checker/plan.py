"""Which data and which layouts a check tries."""

import math
from collections.abc import Iterator, Mapping

from devtest.checker import patterns
from devtest.checker.layouts import CONTIGUOUS, MISALIGNED, UNUSUAL
from devtest.checker.patterns import Pattern
from devtest.checker.poison import Fill
from devtest.checker.specs import Input, TensorSpec
from devtest.tensors import is_integral

# Up to this many elements a run costs next to nothing, so each argument tries each layout by itself.
_FEW_ELEMENTS = 2**15

# A read past the end of a minimum or maximum shows only with poison that beats all the data.
_FILLS = {patterns.POSITIVE: Fill.LOW, patterns.NEGATIVE: Fill.HIGH, patterns.SMALL: Fill.MODEST}


def later_data(inputs: Mapping[str, Input], special_values: bool) -> Iterator[tuple[Pattern, Fill]]:
    """What follows the ordinary values."""
    free = [spec for spec in inputs.values() if spec.is_free]
    for pattern in patterns.VARIED:
        if any(pattern.whole_range or not is_integral(spec.dtype) for spec in free):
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
    if sum(math.prod(spec.shape) for spec in specs.values()) <= _FEW_ELEMENTS:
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
