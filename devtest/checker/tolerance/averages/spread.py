"""Whether errors are too large on average."""

import math
from collections.abc import Collection
from dataclasses import dataclass

_HANDFUL = 12


@dataclass(frozen=True)
class Spread:
    """The root mean square of `count` errors, as a multiple of `error_model.for_all_together`."""

    ratio: float
    count: float

    @property
    def is_damning(self) -> bool:
        """A mean over few is itself noisy."""
        return self.ratio > 1 + 4 / math.sqrt(self.count)

    @property
    def is_doubtful(self) -> bool:
        """Whether more errors of the same kind might well be damning."""
        return self.count < 256 and self.ratio > 1 - 0.9 / math.sqrt(self.count)

    @property
    def is_scanty(self) -> bool:
        """Whether they are so few that all might be small by luck."""
        return self.count < _HANDFUL


def pooled(spreads: Collection[Spread]) -> Spread:
    count = sum(spread.count for spread in spreads)
    return Spread(math.sqrt(sum(spread.ratio**2 * spread.count for spread in spreads) / count), count)
