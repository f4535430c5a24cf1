"""Reads JUnit XML as devtest, pytest, absltest, gtest and Bazel write it."""

import math
import posixpath
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, parse

from devtest.cli.reporting.inputs import testlogs
from devtest.cli.reporting.results import Case, Result, Status, Unreadable
from devtest.hardware.registry import BUILT_IN_DEVICES
from devtest.runner.output.junit import VERSION

_DEVICE_SUFFIX = re.compile(rf".*:.*_({'|'.join(BUILT_IN_DEVICES)})(?:_|$)")
_BAZELS_OWN = "Generated test.log (if the file is not UTF-8"
_LOG_LINES = 100
# gtest's are Prefix/Suite.Test/Value for a value parameter and [Prefix/]Suite/Type.Test for a type.
_GTEST_VALUE_SUITE = re.compile(r".*/")
_GTEST_TYPED_SUITE = re.compile(r"/[^/]*$")


class NotJUnit(Unreadable):
    """Well-formed XML of another kind."""


@dataclass(frozen=True)
class Document:
    target: str
    results: list[Result]
    warnings: list[str]


def read(path: Path, label: str = "", guessed_label: str = "") -> Document:
    """`label` is the target that wrote it. A guess counts only if the file does not name its target."""
    try:
        root = parse(path).getroot()
    except (ParseError, LookupError, ValueError) as error:
        raise Unreadable(f"{path} is cut off or is no XML ({error}), so its cases are unknown.") from None
    except OSError as error:
        raise Unreadable(f"{path} cannot be read ({error.strerror}), so its cases are unknown.") from None
    if root.tag not in ("testsuites", "testsuite"):
        raise NotJUnit(f"{path} is not JUnit XML: its root is <{root.tag}>.")
    about = _properties(root)
    if (version := about.get("devtest_format", "1")) not in map(str, range(1, VERSION + 1)):
        raise Unreadable(f"{path} has devtest_format {version}, and this devtest reads {VERSION}: upgrade it.")
    label = label or about.get("target") or guessed_label
    log = root.findtext("testsuite/system-out", "").lstrip()
    if log.startswith(_BAZELS_OWN):
        return Document(label, [_stand_in(each, label, log.partition("\n")[2]) for each in root.iter("testcase")], [])
    device = about.get("device") or device_of(label)
    is_ours = "devtest_format" in about
    # What devtest's runner, or a bundle, calls an entry that stands for the whole run.
    whole = {label, str(testlogs.folder_of(label))} if is_ours and label else set()
    results = [
        _stand_in(each, label) if each.get("name") in whole else _result(each, label, "" if is_ours else device)
        for each in root.iter("testcase")
    ]
    about_run = [*root.iterfind("properties/property"), *root.iterfind("testsuite/properties/property")]
    warnings = [each.get("value", "") for each in about_run if each.get("name") == "warning"]
    return Document(label, results, warnings)


def device_of(label: str) -> str:
    """The device in the name of a target that one of devtest's macros made."""
    return match[1] if (match := _DEVICE_SUFFIX.match(label)) else ""


def whole_target(label: str, status: Status, seconds: float = 0, message: str = "", log: str = "") -> Result:
    """Stands for a target whose cases are unknown, or that failed outside them."""
    case = Case("", label, label, device_of(label))
    if status is not Status.FAILED:
        return Result(case, status, seconds, label, message)
    tail = "\n".join(log.rstrip().splitlines()[-_LOG_LINES:])
    return Result(case, status, seconds, label, message, tail, _replay(label, case.device))


def _stand_in(element: Element, label: str, log: str = "") -> Result:
    status, message, details = _outcome(element)
    return whole_target(label or element.get("name", ""), status, _seconds(element), message, log or details)


def _result(element: Element, label: str, default_device: str) -> Result:
    facts = element.attrib | _properties(element) if len(element) else element.attrib
    group, name = element.get("classname", ""), element.get("name", "")
    status, message, details = _outcome(element)
    if not name:
        # What pytest writes for the case that Ctrl-C stopped.
        name, status, message = "(unnamed)", Status.NOT_RUN, "its run was interrupted"
    elif outcome := facts.get("outcome"):
        if outcome == Status.NOT_RUN and status is Status.FAILED:
            status, message = Status.NOT_RUN, message.removeprefix("not run: ")
        elif outcome == Status.EXPECTED_FAILURE and status is not Status.FAILED:
            status = Status.EXPECTED_FAILURE
    full_name = facts.get("case") or (f"{group}.{name}" if group else name)
    file = facts.get("file") or label
    case = Case(
        posixpath.normpath(file) if "./" in file else file,
        facts.get("source") or _source(group, name, facts),
        full_name,
        facts.get("device") or default_device,
        facts.get("dtype") or facts.get("type_param", ""),
    )
    replay = ""
    if status is Status.FAILED or status is Status.NOT_RUN:
        # Only gtest writes both of these, and only its filter is known to take this name.
        replay = facts.get("replay") or _replay(label, case.device, full_name * ({"line", "result"} <= facts.keys()))
    return Result(case, status, _seconds(element), label, message, details, replay)


def _source(group: str, name: str, facts: dict[str, str]) -> str:
    """The test as written, for a runner that does not say."""
    if "value_param" in facts:
        group, name = _GTEST_VALUE_SUITE.sub("", group), name.partition("/")[0]
    elif "type_param" in facts:
        group = _GTEST_TYPED_SUITE.sub("", group)
    elif name.endswith("]"):
        name = name.partition("[")[0] or name
    return f"{group}.{name}" if group else name


def _outcome(element: Element) -> tuple[Status, str, str]:
    """With a line and a longer text about it."""
    if len(element):
        if failures := [child for child in element if child.tag in ("failure", "error")]:
            details = "\n".join(each.text or each.get("message", "") for each in failures).strip("\n")
            return Status.FAILED, _one_line(failures[0].get("message") or details), details
        if (skip := element.find("skipped")) is not None:
            reason = skip.get("message") or skip.text or ""
            if reason == "collection skipped":
                reason = skip.text or reason
            did_run = skip.get("type") == "pytest.xfail" and not reason.startswith("[NOTRUN]")
            return Status.EXPECTED_FAILURE if did_run else Status.SKIPPED, _one_line(reason), ""
    if element.get("status") == "notrun" or element.get("result") in ("skipped", "suppressed"):
        return Status.SKIPPED, "disabled" * ("DISABLED_" in element.get("classname", "") + element.get("name", "")), ""
    return Status.PASSED, "", ""


def _one_line(text: str) -> str:
    lines = text.strip().split("\n")
    # gtest's messages begin with a line that holds only a place.
    is_place = len(lines) > 1 and re.fullmatch(r"\S+:\d+", lines[0])
    return " ".join(each.strip() for each in lines[1:]) if is_place else lines[0]


def _properties(element: Element) -> dict[str, str]:
    holder = element.find("properties")
    return {} if holder is None else {each.get("name", ""): each.get("value", "") for each in holder}


def _seconds(element: Element) -> float:
    try:
        seconds = float(element.get("time", 0))
    except ValueError:
        return 0.0
    return seconds if 0 <= seconds < math.inf else 0.0


def _replay(label: str, device: str, gtest_name: str = "") -> str:
    if not label.startswith(("//", "@")):
        return ""
    flags = ["--config=cuda"] * (device == "cuda") + [f"--test_filter={gtest_name}"] * bool(gtest_name)
    return shlex.join(["bazel", "test", label, *flags])
