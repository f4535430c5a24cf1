"""Lists made of the properties that an `Operator`'s cases record: how each aspect ended, and a benchmark's figures.

Their names are `aspect/OPERATOR/ASPECT` and `benchmark/TITLE/FIGURE`. docs/report-formats.md describes them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from devtest.cli.reporting.results import Case, Machine, Status, in_natural_order, joined

# Where machines differ, the first of these counts.
OUTCOMES = ("failed", "passed", "refused", "not applicable", "not run")
NO_RESULT = "no result"
_IMPLIED = {Status.FAILED: "failed", Status.SKIPPED: "not run", Status.NOT_RUN: "not run"}


class _Recorded(NamedTuple):
    machine: str
    case: Case
    subject: str
    key: str
    value: str


class Aspect(NamedTuple):
    operator: str
    device: str
    name: str
    outcome: str
    dtypes: list[str]
    """Empty if it ended the same way for all."""
    reason: str

    def __str__(self) -> str:
        return f"{self.name} ({', '.join(self.dtypes)})" if self.dtypes else self.name


def aspects(machines: Sequence[Machine]) -> list[Aspect]:
    """One for each way in which an aspect of an operator ended on a device."""
    # By operator and device, then aspect, then dtype.
    ends: dict[tuple[str, str], dict[str, dict[str, list[tuple[int, str]]]]] = {}
    names: set[str] = set()
    recorded = list(_recorded(machines, "aspect/"))
    for _, case, operator, name, value in (*recorded, *_unrecorded(machines, recorded)):
        outcome, _, reason = value.partition(": ")
        if outcome in OUTCOMES:
            names.add(name)
            by_dtype = ends.setdefault((operator, case.device), {}).setdefault(name, {})
            by_dtype.setdefault(case.dtype, []).append((OUTCOMES.index(outcome), reason))
    found = []
    for operator, device in sorted(ends, key=lambda each: in_natural_order("\0".join(each))):
        for name in sorted(names):
            end_of = {dtype: min(each) for dtype, each in ends[operator, device].get(name, {}).items()}
            ranks = sorted({rank for rank, _ in end_of.values()})
            if not ranks:
                found.append(Aspect(operator, device, name, NO_RESULT, [], ""))
            for rank in ranks:
                reasons = {dtype: reason for dtype, (each, reason) in end_of.items() if each == rank}
                dtypes = sorted(filter(None, reasons)) if len(ranks) > 1 else []
                found.append(Aspect(operator, device, name, OUTCOMES[rank], dtypes, joined(reasons.values())))
    return found


def benchmarks(machines: Sequence[Machine]) -> dict[tuple[str, Case, str], dict[str, list[str]]]:
    """By title, case and machine: the values of each figure."""
    found: dict[tuple[str, Case, str], dict[str, list[str]]] = {}
    for machine, case, title, figure, value in _recorded(machines, "benchmark/"):
        found.setdefault((title, case, machine), {}).setdefault(figure, []).append(value)
    return found


def _unrecorded(machines: Sequence[Machine], recorded: Sequence[_Recorded]) -> Iterator[_Recorded]:
    """The aspects whose cases could say nothing, because they were skipped or crashed.

    An operator's generated class has a `test_ASPECT` for each, and one of those names the operator.
    """
    operator_of = {
        (each.case.file, each.case.source.rpartition(".")[0]): each.subject
        for each in recorded
        if each.case.source.endswith(f".test_{each.key}")
    }
    if not operator_of:
        return
    for machine in machines:
        for result in machine.results:
            group, _, name = result.case.source.rpartition(".test_")
            operator = operator_of.get((result.case.file, group))
            if operator and result.status in _IMPLIED and f"aspect/{operator}/{name}" not in dict(result.properties):
                yield _Recorded(machine.name, result.case, operator, name, _IMPLIED[result.status])


def _recorded(machines: Sequence[Machine], prefix: str) -> Iterator[_Recorded]:
    for machine in machines:
        for result in machine.results:
            for name, value in result.properties:
                if name.startswith(prefix):
                    subject, _, key = name.removeprefix(prefix).rpartition("/")
                    yield _Recorded(machine.name, result.case, subject, key, value)
