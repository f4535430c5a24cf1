"""The lists that a report shows, as plain text, so that the terminal and the page say the same."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Literal

from devtest.cli.reporting.findings import Findings, Missing, Verdict, counted
from devtest.cli.reporting.outputs import properties
from devtest.cli.reporting.results import BAD_TARGET, Machine, Status, TargetStatus, joined

Tone = Literal["bad", "caution", "good", "plain"]

_NO_EVENTS = (
    "unknown: with no build event file, stale logs count and SKIPPED targets are not seen. "
    "Run `bazel build @devtest//tools:events`, then the tests again"
)


@dataclass(frozen=True)
class Section:
    title: str
    tone: Tone
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


def headline(found: Findings, verdict: Verdict) -> str:
    if verdict.exit_code:
        return f"FAILED: {'; '.join(verdict.reasons)}"
    if doubts := _doubts(found):
        return f"PASSED, but {'; '.join(doubts)}"
    return "PASSED"


def tone(found: Findings, verdict: Verdict) -> Tone:
    return "bad" if verdict.exit_code else "caution" if _doubts(found) else "good"


def _doubts(found: Findings) -> list[str]:
    """Why a pass may cover less than it seems to."""
    since = found.comparison
    # Bazel keeps the logs of earlier runs, and only its event file tells them apart.
    undated = [each for each in found.machines if each.targets and not each.started]
    doubts: dict[str, list[tuple[Sized, str]]] = {
        "ran nowhere": [(found.tests_nowhere, "test"), (found.targets_nowhere, "target")],
        "vanished": [(since.vanished if since else [], "case")],
        "turned into a skip": [(since.now_skipped if since else [], "case")],
        "passed only when tried again": [(found.flaky, "case")],
        "may hold logs of earlier runs": [(undated, "input")],
    }
    return [
        f"{subjects} {what}"
        for what, lists in doubts.items()
        if (subjects := " and ".join(counted(len(items), noun) for items, noun in lists if items))
    ]


def _tally(counts: Counter[Any], order: Iterable[str] = Status) -> str:
    return ", ".join(f"{counts[status]:,} {status}" for status in order if counts[status])


def overview(found: Findings) -> list[Section]:
    """What was read, and what ran on which device."""
    by_device: dict[tuple[str, str], Counter[Status]] = {}
    for machine in found.machines:
        for (device, status), count in Counter((each.case.device, each.status) for each in machine.results).items():
            by_device.setdefault((machine.name, device or "-"), Counter())[status] = count
    inputs = [(each.name, _freshness(each), _targets(each)) for each in found.machines]
    devices = [(*key, _tally(counts)) for key, counts in sorted(by_device.items())]
    return _tidied(
        found,
        Section("Inputs", "plain", ("input", "freshness", "targets"), inputs),
        Section("Devices", "plain", ("machine", "device", "cases"), devices),
    )


def trouble(found: Findings) -> list[Section]:
    """Why the results are not whole."""
    problems = [(each.name, problem) for each in found.machines for problem in each.problems]
    problems += [("--against", problem) for problem in (found.comparison.problems if found.comparison else ())]
    targets = [
        (t.label, t.status, t.reason, each.name)
        for each in found.machines
        for t in each.targets
        if t.status in BAD_TARGET
    ]
    return _tidied(
        found,
        Section("Problems with the input", "bad", ("machine", "problem"), problems),
        Section("Targets that did not pass", "bad", ("target", "status", "why", "machine"), targets),
    )


def untested(found: Findings) -> list[Section]:
    sections = [
        _missing("Tests that ran nowhere", "test", found.tests_nowhere),
        _missing("Targets that ran nowhere", "target", found.targets_nowhere),
        _missing("Tests that never ran on one of their devices", "test", found.gaps),
    ]
    if comparison := found.comparison:
        sections.append(_missing("Cases that vanished", "case", comparison.vanished))
        sections.append(_missing("Cases that turned into skips", "case", comparison.now_skipped))
    warnings = [(each.name, warning) for each in found.machines for warning in each.warnings]
    return _tidied(found, *sections, Section("Warnings", "caution", ("machine", "warning"), warnings))


def recorded(found: Findings, with_methods: bool = True) -> list[Section]:
    """What operators' cases said of themselves. How a benchmark was timed is too long for a terminal."""
    aspects = properties.aspects(found.machines)
    outcomes = (*properties.OUTCOMES, properties.NO_RESULT)
    operators = []
    for place, group in itertools.groupby(aspects, lambda each: (each.operator, each.device)):
        own = list(group)
        for outcome in outcomes:
            if names := [str(each) for each in own if each.outcome == outcome]:
                operators.append((*place, outcome, ", ".join(names)))
    partial = (each for each in aspects if each.reason and each.outcome != "not applicable")
    left_out = [(each.operator, each.device, str(each), each.outcome, each.reason) for each in partial]
    benchmarks = properties.benchmarks(found.machines)
    figures = list(dict.fromkeys(figure for each in benchmarks.values() for figure in each))
    figures = [each for each in figures if with_methods or each != "method"]
    timings = [
        (title, case.device, case.dtype, machine, *(joined(values.get(each, ())) for each in figures))
        for (title, case, machine), values in benchmarks.items()
    ]
    return _tidied(
        found,
        Section("Operators", "plain", ("operator", "device", "outcome", "aspects"), operators),
        Section("What aspects left out", "caution", ("operator", "device", "aspect", "outcome", "why"), left_out),
        Section("Benchmarks", "plain", ("benchmark", "device", "dtype", "machine", *figures), timings),
    )


def background(found: Findings) -> list[Section]:
    reasons = [(f"{count:,}", reason) for reason, count in found.skip_reasons]
    slowest = [(f"{r.seconds:.3f}", r.case.name, r.case.file, machine) for machine, r in found.slowest if r.seconds]
    # A py_test whose file never calls main looks like this.
    opaque = {
        (result.target,): None
        for machine in found.machines
        for result in machine.results
        if result.case.name == result.target and result.status is Status.PASSED
    }
    return _tidied(
        found,
        Section("Targets that passed without naming a case", "caution", ("target",), list(opaque)),
        Section("Skip reasons", "plain", ("cases", "reason"), reasons),
        Section("Slowest cases", "plain", ("seconds", "case", "file", "machine"), slowest),
    )


def totals(found: Findings) -> str:
    text = counted(found.totals.total(), "case") + (f": {_tally(found.totals)}" if found.totals else "")
    if since := found.comparison:
        text += (
            f". Against the older results: {len(since.vanished):,} vanished, "
            f"{len(since.now_skipped):,} turned into skips, {since.new_cases:,} new"
        )
    return text


def _freshness(machine: Machine) -> str:
    if not machine.started:
        return (
            _NO_EVENTS
            if machine.targets
            else "unknown: with no build event file, nothing says that this is the latest run"
        )
    stale = f"; {counted(machine.stale_logs, 'stale log')} not counted" if machine.stale_logs else ""
    return f"the run of {machine.started}{stale}"


def _targets(machine: Machine) -> str:
    statuses = Counter(each.status for each in machine.targets)
    cached = sum(each.cached for each in machine.targets)
    return _tally(statuses, TargetStatus) + (f" ({cached:,} from the cache)" if cached else "")


def _missing(title: str, noun: str, missing: Iterable[Missing]) -> Section:
    rows = [
        (each.name, each.device, each.file, f"(allowed) {each.reason}" if each.allowed else each.reason)
        for each in missing
    ]
    return Section(title, "caution", (noun, "device", "file", "why"), rows)


def _tidied(found: Findings, *sections: Section) -> list[Section]:
    """Without the sections and columns that say nothing."""
    tidied = []
    for section in sections:
        kept = [
            index
            for index, name in enumerate(section.columns)
            if any(row[index] for row in section.rows) and (name != "machine" or len(found.machines) > 1)
        ]
        if kept:
            rows = [[row[index] for index in kept] for row in section.rows]
            tidied.append(Section(section.title, section.tone, [section.columns[index] for index in kept], rows))
    return tidied
