"""What a check that passes returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Refusal:
    """A layout that the operator declined by raising."""

    argument: str
    layout: str
    error: str


@dataclass(frozen=True)
class CheckResult:
    """What a passing check tried, and what it could not."""

    seed: int
    probes: tuple[str, ...]
    refusals: tuple[Refusal, ...]
    skipped: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"Passed {len(self.probes)} probes with seed {self.seed}."]
        lines += [f"Refused {refusal.argument} {refusal.layout}: {refusal.error}" for refusal in self.refusals]
        return "\n".join([*lines, *(f"Skipped {reason}" for reason in self.skipped)])
