"""The report as JSON, which is also an input. docs/report-formats.md describes it."""

import dataclasses
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from devtest.cli.reporting.findings import Findings, Missing, Verdict
from devtest.cli.reporting.results import Case, Machine, Result, Status, Target, TargetStatus
from devtest.result_files import Kind
from devtest.settings import UsageError

VERSION = 1
KIND = Kind("a report's JSON", rb'(?:\xef\xbb\xbf)?\s*\{.*?"devtest_report"\s*:')
_HEAD_BYTES = 2**20

_OMITTED_IF_EMPTY = ("target", "message", "details", "replay", "properties")


def render(found: Findings, verdict: Verdict, inputs: Iterable[str]) -> str:
    comparison = found.comparison
    document = {
        "devtest_report": VERSION,
        "inputs": sorted(inputs),
        "exit_code": verdict.exit_code,
        "reasons": verdict.reasons,
        "totals": {status: found.totals[status] for status in Status},
        "ran_nowhere": {
            "tests": _listed(found.tests_nowhere),
            "targets": _listed(found.targets_nowhere),
            "gaps": _listed(found.gaps),
        },
        "against": comparison
        and vars(comparison)
        | {"vanished": _listed(comparison.vanished), "now_skipped": _listed(comparison.now_skipped)},
        "machines": [_machine_to_json(machine) for machine in found.machines],
    }
    return json.dumps(document, separators=(",", ":")) + "\n"


def is_report(path: Path) -> bool:
    """By its start, so also if it is cut off."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    return bool(re.match(KIND.start, head.decode(json.detect_encoding(head), "replace").encode(), re.DOTALL))


def read(path: Path) -> list[Machine]:
    try:
        document = json.loads(path.read_bytes())
        if (version := document["devtest_report"]) == VERSION:
            return [_machine_from_json(each) for each in document["machines"]]
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise UsageError(
            f"{path} is cut off, or is not what `devtest report --json` writes. If it is a build event file, "
            "give the folder of its logs, and name the file with --events."
        ) from None
    raise UsageError(f"{path} is a report of version {version!r}, and this devtest reads {VERSION}: upgrade it.")


def inputs_of(path: Path) -> list[str]:
    """The last part of each path that a report was made from. Empty if it is damaged."""
    try:
        document = json.loads(path.read_bytes())
        # Unless it was given a name, a machine is called by its path.
        return list(document.get("inputs") or [Path(each["name"]).name for each in document["machines"]])
    except (ValueError, LookupError, TypeError, RecursionError):
        return []


def _listed(missing: Iterable[Missing]) -> list[dict[str, Any]]:
    return [each._asdict() for each in missing]


def _machine_to_json(machine: Machine) -> dict[str, Any]:
    targets = [dataclasses.asdict(each) for each in machine.targets]
    return vars(machine) | {"targets": targets, "results": [_result_to_json(each) for each in machine.results]}


def _result_to_json(result: Result) -> dict[str, Any]:
    texts = {name: text for name in _OMITTED_IF_EMPTY if (text := getattr(result, name))}
    return {**result.case._asdict(), "status": result.status, "seconds": result.seconds, **texts}


def _machine_from_json(stored: dict[str, Any]) -> Machine:
    return Machine(
        str(stored["name"]),
        tuple(map(_result_from_json, stored["results"])),
        tuple(
            Target(str(each["label"]), TargetStatus(each["status"]), str(each["reason"]), bool(each["cached"]))
            for each in stored["targets"]
        ),
        stored["started"] and str(stored["started"]),
        int(stored["stale_logs"]),
        tuple(map(str, stored["warnings"])),
        tuple(map(str, stored["problems"])),
    )


def _result_from_json(stored: dict[str, Any]) -> Result:
    case = Case._make([str(stored[name]) for name in Case._fields])
    texts = [str(stored.get(name, "")) for name in ("target", "message", "details", "replay")]
    result = Result(case, Status(stored["status"]), float(stored["seconds"]), texts[0], texts[1], texts[2], texts[3])
    if "properties" in stored:
        return result._replace(properties=tuple((str(name), str(value)) for name, value in stored["properties"]))
    return result
