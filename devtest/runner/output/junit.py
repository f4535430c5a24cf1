"""Writes results as JUnit XML. docs/report-formats.md describes what devtest adds to the format."""

import itertools
import re
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from devtest.result_files import JUNIT_XML, ResultFile
from devtest.results import CaseId, Result, Status
from devtest.runner.output import console

VERSION = 1

Properties = Iterable[tuple[str, object]]

_CHILDREN = {Status.FAILED: "failure", Status.ERROR: "error", Status.NOT_RUN: "error", Status.SKIPPED: "skipped"}
_SKIPPED = {"status": "notrun", "result": "suppressed"}
_COMPLETED = {"status": "run", "result": "completed"}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def properties_of(case: CaseId) -> dict[str, str]:
    """What a report needs to place a case in its matrix."""
    described = {"source": case.source, "device": case.device, "dtype": case.dtype, "case": str(case)}
    return {name: value for name, value in described.items() if value}


def write(file: ResultFile | Path, name: str, results: Sequence[Result], about_run: Properties) -> None:
    root = ElementTree.Element("testsuites", _totals(name, results))
    root.set("timestamp", time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()))
    _add_properties(root, [("devtest_format", VERSION), *about_run])
    for (_, group), of_group in itertools.groupby(results, lambda result: result.case[:2]):
        members = list(of_group)
        suite = ElementTree.SubElement(root, "testsuite", _totals(group or name, members))
        for result in members:
            _add_case(suite, result)
    # ElementTree writes control characters as they are, and then no parser reads the file.
    text = _NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], ElementTree.tostring(root, encoding="unicode"))
    checked = file if isinstance(file, ResultFile) else ResultFile(file, JUNIT_XML, "devtest")
    checked.write(f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n')


def _totals(name: str, results: Sequence[Result]) -> dict[str, str]:
    children = [_CHILDREN.get(result.status) for result in results]
    counts = {
        "failures": children.count("failure"),
        "errors": children.count("error"),
        "skipped": children.count("skipped"),
    }
    seconds = sum(result.seconds for result in results)
    return {
        "name": name,
        "tests": str(len(results)),
        **{k: str(v) for k, v in counts.items()},
        "time": f"{seconds:.3f}",
    }


def _add_case(suite: ElementTree.Element, result: Result) -> None:
    case, status = result.case, result.status
    name = case.name if case.seed is None else f"{case.name}[seed={case.seed}]"
    attributes = {"name": name, "classname": _class_name(case), "file": case.file, "time": f"{result.seconds:.4f}"}
    # Bazel's summary reads these two.
    attributes |= _SKIPPED if status is Status.SKIPPED else _COMPLETED
    element = ElementTree.SubElement(suite, "testcase", attributes | properties_of(case))
    extra = dict(result.properties or {})
    if not (status.is_bad or result.is_flaky):
        extra.pop("picture", None)  # Of a failure that the test expected.
    if status.is_bad and case.source:
        extra["replay"] = console.replay_command(case)
    if status in (Status.EXPECTED_FAILURE, Status.NOT_RUN):
        extra["outcome"] = status.value
    if extra:
        _add_properties(element, extra.items())
    if child := _CHILDREN.get(status):
        message = f"not run: {result.message}" if status is Status.NOT_RUN else result.message
        ElementTree.SubElement(element, child, message=message).text = console.details_of(result)
    for message, details in result.failed_attempts:
        # As Surefire writes them.
        ElementTree.SubElement(
            element, "rerunFailure" if status.is_bad else "flakyFailure", message=message
        ).text = details


def _class_name(case: CaseId) -> str:
    """With the name, it tells a case from the same test's on any other device."""
    name, device = case.group or case.file.removesuffix(".py").replace("/", "."), case.device
    generated = case.name.removeprefix(case.source.rpartition(".")[2])
    is_shown = name.endswith(device.upper()) or device in generated or (device == "cpu" and case.file.endswith(".py"))
    return name if is_shown else name + device.upper()


def _add_properties(parent: ElementTree.Element, properties: Properties) -> None:
    holder = ElementTree.SubElement(parent, "properties")
    for name, value in properties:
        ElementTree.SubElement(holder, "property", name=str(name), value=str(value))
