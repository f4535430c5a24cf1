"""What each aspect tried, so that nobody takes silence for a pass."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

PASSED, REFUSED, NOT_APPLICABLE, NOT_RUN = "passed", "refused", "not applicable", "not run"
_SHOWN = 3


@dataclass
class Coverage:
    """How one aspect went, if it found no bug.

    Attributes:
        passed: How many checks passed.
        refusals: What the operator declined, under the error that it raised.
        left_out: What was not tried, and why.
        why_not: Why the aspect cannot apply, if so.
    """

    passed: int = 0
    refusals: dict[str, list[str]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    why_not: str = ""

    @property
    def status(self) -> str:
        """One of "passed", "refused", "not applicable" and "not run"."""
        if self.why_not:
            return NOT_APPLICABLE
        return REFUSED if self.refusals else PASSED if self.passed else NOT_RUN

    def __str__(self) -> str:
        details = [f"{_first_few(what)} ({error})" for error, what in list(self.refusals.items())[:_SHOWN]]
        if len(self.refusals) > _SHOWN:
            details.append(f"{sum(map(len, list(self.refusals.values())[_SHOWN:]))} more")
        if self.refusals and self.passed:
            details.append(f"{self.passed} other check(s) passed")
        details += [self.why_not] if self.why_not else [f"left out {each}" for each in self.left_out]
        return f"{self.status}: {'; '.join(details)}" if details else self.status


def _first_few(items: list[str]) -> str:
    more = f" and {len(items) - _SHOWN} more" if len(items) > _SHOWN else ""
    return " | ".join(items[:_SHOWN]) + more


@dataclass(frozen=True)
class OperatorResult(Mapping[str, Coverage]):
    """What `Operator.check` returns: the `Coverage` of each aspect, by name. Print it for a table."""

    title: str
    aspects: Mapping[str, Coverage]

    def __getitem__(self, aspect: str) -> Coverage:
        return self.aspects[aspect]

    def __iter__(self) -> Iterator[str]:
        return iter(self.aspects)

    def __len__(self) -> int:
        return len(self.aspects)

    def __str__(self) -> str:
        width = max(map(len, self), default=0)
        return "\n".join([self.title, *(f"  {name:<{width}}  {coverage}" for name, coverage in self.items())])
