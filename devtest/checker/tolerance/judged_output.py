"""One output beside its expected values, and the words for how it is wrong."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from devtest.checker.results import Bug
from devtest.compare.patterns import find_pattern


@dataclass(frozen=True)
class JudgedOutput:
    name: str
    actual: torch.Tensor
    expected: torch.Tensor
    defined: torch.Tensor | None
    """A flat mask."""
    sample: torch.Tensor
    """Flat positions, all defined."""

    def with_suspects(self, positions: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.sample, positions if self.defined is None else positions[self.defined[positions]]])

    @property
    def is_all_sampled(self) -> bool:
        return len(self.sample) == self.actual.numel()


@dataclass(frozen=True)
class Mismatch:
    output: str
    text: str
    bug: Bug | None = None
    """Set where the values alone prove the kind."""
    wrong: torch.Tensor | None = None
    """Flat positions, where single elements can be blamed."""
    is_slight: bool = False
    """Whether the wrong elements have their leading digit right."""
    excess: float = 0
    """The worst error, as a multiple of what is allowed."""


def _number(value: torch.Tensor) -> str:
    item = value.item()
    return str(item) if isinstance(item, int) else f"{item:.8g}"


def describe_elements(
    name: str, actual: torch.Tensor, expected: torch.Tensor, wrong: torch.Tensor, worst: int, allowed: float
) -> str:
    """`wrong` and `worst` are flat positions; `allowed` is the error that the worst might have had."""
    shape, got, wanted = tuple(actual.shape), actual.view(-1)[worst], expected.view(-1)[worst]
    at = f"{name}[{', '.join(map(str, np.unravel_index(worst, shape)))}]" if shape else name
    margin = f" ± {allowed:.2g}" if allowed else ""
    return f"{at} is {_number(got)}, but should be {_number(wanted)}{margin}."


def with_places(found: Mismatch, outputs: Mapping[str, torch.Tensor]) -> Mismatch:
    """Adds how many elements are wrong, and where they lie, in the words of `assert_close`."""
    if found.wrong is None or (total := outputs[found.output].numel()) == 1:
        return found
    count, mask = len(found.wrong), torch.zeros(total, dtype=torch.bool, device=found.wrong.device)
    mask[found.wrong] = True
    where = find_pattern(mask.view(outputs[found.output].shape)) if count < total else None
    line = f"{count} of its {total} elements {'is' if count == 1 else 'are'} wrong{f', {where}' if where else ''}."
    first, *rest = found.text.split("\n")
    return dataclasses.replace(found, text="\n".join([first, line, *rest]))


def elementwise(
    name: str,
    actual: torch.Tensor,
    expected: torch.Tensor,
    index: torch.Tensor,
    errors: torch.Tensor,
    allowed: torch.Tensor,
    sizes: torch.Tensor,
    failed: torch.Tensor | None = None,
) -> Mismatch | None:
    """`errors`, `allowed`, `sizes` and any verdicts `failed` belong to the flat positions `index`."""
    failed = ~(errors <= allowed) if failed is None else failed
    if not failed.any():
        return None
    excess, worst = (errors / allowed.clamp_min(1e-300)).masked_fill_(~failed, 0).max(0)
    wrong = index[failed].unique()
    margin = float(allowed[worst]) if errors[worst].isfinite() else 0  # no margin would admit a NaN
    text = describe_elements(name, actual, expected, wrong, int(index[worst]), margin)
    is_slight = float((errors / sizes)[failed].square().mean()) < 0.15**2
    return Mismatch(name, text, wrong=wrong, is_slight=is_slight, excess=float(excess))
