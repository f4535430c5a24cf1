"""Judges a whole run of a bundle, and words its summary as Bazel would."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from devtest.cli.bundling.runtime.bazel_protocol import Outcome
from devtest.cli.reporting.inputs import junit
from devtest.cli.reporting.results import BAD, RAN, Unreadable

# Bazel's exit codes.
TESTS_FAILED = 3
NOTHING_RAN = 4
INTERRUPTED = 8

_BEST_TO_WORST = ("SKIPPED", "PASSED", "FLAKY", "INCOMPLETE", "TIMEOUT", "FAILED")


@dataclass(frozen=True)
class Finished:
    outcome: Outcome
    log: Path | None
    cases: Counter[str]
    """How many "passed", "failed" and were "skipped"."""
    warnings: list[str]


def read(outcome: Outcome, files: Mapping[str, Path]) -> Finished:
    warnings = files["test.warnings"].read_text(errors="replace").splitlines() if "test.warnings" in files else []
    cases = _count_cases(files["test.xml"]) if files and not outcome.is_retried else Counter()
    return Finished(outcome, files.get("test.log"), cases, warnings)


def _count_cases(xml: Path) -> Counter[str]:
    try:
        statuses = [each.status for each in junit.read(xml).results]
    except Unreadable:
        return Counter()
    return Counter("failed" if each in BAD else "passed" if each in RAN else "skipped" for each in statuses)


def conclude(finished: Sequence[Finished], skipped: Mapping[str, str]) -> tuple[list[str], int]:
    """The summary's lines and the exit code. `skipped` holds the reason for each label."""
    by_label: dict[str, list[Finished]] = {}
    for each in finished:
        by_label.setdefault(each.outcome.attempt.target.label, []).append(each)
    statuses = {label: _status(runs) for label, runs in by_label.items()} | dict.fromkeys(skipped, "SKIPPED")
    width = max(map(len, statuses), default=0) + 2
    lines = []
    for label in sorted(statuses, key=lambda label: (_BEST_TO_WORST.index(statuses[label]), label)):
        runs = by_label.get(label, [])
        note = f"in {max(each.outcome.seconds for each in runs):.1f}s" if runs else f"({skipped[label]})"
        lines.append(f"{label:{width}}{statuses[label]:>10} {note}")
        lines += [f"  {each.log}" for each in runs if each.log and each.outcome.status != "PASSED"]
        lines += dict.fromkeys(f"  WARNING: {warning}" for each in runs for warning in each.warnings)

    counts, cases = Counter(statuses.values()), sum((each.cases for each in finished), Counter[str]())
    executed = len(by_label) - counts["INCOMPLETE"]
    lines += ["", f"Executed {executed} out of {len(statuses)} tests: {_listed(counts)}. Cases: {_listed(cases)}."]
    if any(each.outcome.status == "INCOMPLETE" for each in finished):
        return lines, INTERRUPTED
    if counts["FAILED"] or counts["TIMEOUT"]:
        return lines, TESTS_FAILED
    if not cases["passed"]:
        return [*lines, "No case ran: the targets, filters and hardware leave none."], NOTHING_RAN
    return lines, 0


def _status(runs: Sequence[Finished]) -> str:
    return max(("FLAKY" if each.outcome.is_retried else each.outcome.status for each in runs), key=_BEST_TO_WORST.index)


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name.lower()}" for name, count in counts.most_common()) or "none"
