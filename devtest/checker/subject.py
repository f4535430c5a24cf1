"""One output under judgement."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Subject:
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
