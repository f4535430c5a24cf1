"""Reads JUnit XML as devtest, pytest, absltest, gtest and Bazel write it."""

import math
import posixpath
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring

from devtest.cli.reporting.inputs import testlogs
from devtest.cli.reporting.results import (
    OUTSIDE_CASES,
    PICTURE,
    UNRECORDED_FAILURE,
    Case,
    Result,
    Status,
    TargetStatus,
    Unreadable,
    joined,
)
from devtest.hardware.registry import BUILT_IN_DEVICES
from devtest.runner.output.junit import VERSION

_DEVICE_SUFFIX = re.compile(rf".*:.*_({'|'.join(BUILT_IN_DEVICES)})(?:_|$)")
_BAZELS_OWN = "Generated test.log (if the file is not UTF-8"
_LOG_LINES = 100
_REPLAYED = frozenset([Status.FAILED, Status.NOT_RUN, Status.FLAKY])
_FAILURES = frozenset(["failure", "error"])
# Surefire's names for the attempts of a case that passed in the end, and of one that never did.
_ATTEMPTS = frozenset(["flakyFailure", "flakyError", "rerunFailure", "rerunError"])
# These say which case it is and how it ended. Any other property is the test's own.
_OUR_PROPERTIES = frozenset(["file", "source", "case", "device", "dtype", "replay", "outcome", "failed_attempt"])
_OUR_PROPERTIES_AND_PICTURE = _OUR_PROPERTIES | {PICTURE}


class NotJUnit(Unreadable):
    """Well-formed XML of another kind."""


@dataclass(frozen=True)
class Document:
    target: str
    results: list[Result]
    warnings: list[str]


def read(path: Path, label: str = "", guessed_label: str = "") -> Document:
    """`label` is the target that wrote it. A guess counts only if the file does not name its target."""
    root = _parse(path)
    about = dict(_property_pairs(root))
    if (version := about.get("devtest_format", "1")) not in map(str, range(1, VERSION + 1)):
        raise Unreadable(f"{path} has devtest_format {version}, and this devtest reads {VERSION}: upgrade it.")
    label = label or about.get("target") or guessed_label
    log = root.findtext("testsuite/system-out", "").lstrip()
    if log.startswith(_BAZELS_OWN):
        return Document(label, [_stand_in(each, label, log.partition("\n")[2]) for each in root.iter("testcase")], [])
    is_ours = "devtest_format" in about
    device = "" if is_ours else about.get("device") or device_of(label)
    # What devtest's runner, or a bundle, calls an entry that stands for the whole run.
    whole = {label, str(testlogs.folder_of(label))} if is_ours and label else set()
    retried = _retried(root)
    results = []
    for each in root.iter("testcase"):
        result = _stand_in(each, label) if each.get("name") in whole else _result(each, label, device)
        if each in retried and result.status is Status.PASSED:
            result = result._replace(status=Status.FLAKY, message=UNRECORDED_FAILURE)
        results.append(result)
    results += _failures_outside_cases(root, label)
    about_run = [*root.iterfind("properties/property"), *root.iterfind("testsuite/properties/property")]
    warnings = [each.get("value", "") for each in about_run if each.get("name") == "warning"]
    return Document(label, results, warnings)


def _parse(path: Path) -> Element:
    try:
        # In one piece: fed in several, expat reads a long attribute again from its start for each.
        root = fromstring(path.read_bytes().lstrip())
    except (ParseError, LookupError, ValueError) as error:
        raise Unreadable(f"{path} is cut off or is no XML ({error}), so its cases are unknown.") from None
    except OSError as error:
        raise Unreadable(f"{path} cannot be read ({error.strerror}), so its cases are unknown.") from None
    if root.tag.startswith("{"):
        for each in root.iter():
            each.tag = each.tag.rpartition("}")[2]
    if root.tag not in ("testsuites", "testsuite"):
        raise NotJUnit(f"{path} is not JUnit XML: its root is <{root.tag}>.")
    return root


def _retried(root: Element) -> set[Element]:
    """pytest-rerunfailures leaves a failed attempt as a <testcase> that seems to pass, and that `tests` leaves out."""
    retried = set()
    for suite in root.iter("testsuite"):
        cases = suite.findall("testcase")
        if suite.get("tests", str(len(cases))) != str(len(cases)):
            last = {(each.get("classname"), each.get("name")): each for each in cases}
            retried |= set(cases) - set(last.values())
    return retried


def _failures_outside_cases(root: Element, label: str) -> list[Result]:
    """Those that a suite holds itself, and those that it only counts."""
    found: list[Result] = []
    for suite in (*root.iter("testsuite"), *root.iter("testsuites")):
        name = f"{suite.get('name', '')} {OUTSIDE_CASES}".lstrip()
        failures = [each for each in suite if each.tag in _FAILURES]
        counts = [f'{key}="{suite.get(key)}"' for key in ("failures", "errors") if suite.get(key, "").strip("0 ")]
        if failures:
            message, details = _texts(failures)
        elif counts and not found and not any(map(_tells_of_a_failure, suite.iter())):
            message, details = f"the XML has {' and '.join(counts)}, but blames no case", ""
        else:
            continue
        case = Case(suite.get("file") or label, name, name)
        found.append(Result(case, Status.FAILED, 0, label, message, details, _replay(label, device_of(label))))
    return found


def _tells_of_a_failure(element: Element) -> bool:
    return element.tag in _FAILURES or element.tag in _ATTEMPTS or _is_marked_failed(element)


def _is_marked_failed(element: Element) -> bool:
    return element.tag == "testcase" and element.get("status", "").lower() in ("fail", "failed", "failure", "error")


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


def unexplained_failure(label: str, xml: Path, status: TargetStatus, seconds: float = 0) -> Result:
    """For a target that failed although its XML is clean."""
    message = f"the target {status}, and its XML blames no case"
    return whole_target(label, Status.FAILED, seconds, message, testlogs.tail(xml.with_suffix(".log")))


def _stand_in(element: Element, label: str, log: str = "") -> Result:
    status, message, details = _outcome(element)
    return whole_target(label or element.get("name", ""), status, _seconds(element), message, log or details)


def _result(element: Element, label: str, default_device: str) -> Result:
    recorded = _property_pairs(element) if len(element) else []
    facts = element.attrib | dict(recorded) if recorded else element.attrib
    group, name = element.get("classname", ""), element.get("name", "")
    status, message, details = _outcome(element)
    if "failed_attempt" in facts:
        attempts = [value for key, value in recorded if key == "failed_attempt"]
        details = "\n\n".join(filter(None, dict.fromkeys((details, *attempts))))
        if status is not Status.FAILED:
            status, message = Status.FLAKY, joined(map(_error_line, attempts))
    if not name and status is Status.FAILED:
        name = OUTSIDE_CASES
    elif not name:
        # What pytest writes for the case that Ctrl-C stopped.
        name, status, message = "(unnamed)", Status.NOT_RUN, "its run was interrupted"
    elif outcome := facts.get("outcome"):
        if outcome == Status.NOT_RUN and status is Status.FAILED:
            status, message = Status.NOT_RUN, message.removeprefix("not run: ")
        elif outcome == Status.EXPECTED_FAILURE and status not in (Status.FAILED, Status.FLAKY):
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
    if status in _REPLAYED:
        # Only gtest writes both of these, and only its filter is known to take this name.
        is_gtest = "line" in facts and "result" in facts and name != OUTSIDE_CASES
        replay = facts.get("replay") or _replay(label, case.device, full_name if is_gtest else "")
    # A case that passed with a picture expected the failure that drew it.
    left_out = _OUR_PROPERTIES if status in _REPLAYED else _OUR_PROPERTIES_AND_PICTURE
    own = tuple(dict.fromkeys(each for each in recorded if each[0] not in left_out)) if recorded else ()
    return Result(case, status, _seconds(element), label, message, details, replay, own)


def _source(group: str, name: str, facts: dict[str, str]) -> str:
    """The test as written, for a runner that does not say."""
    # gtest's are Prefix/Suite.Test/Value for a value parameter and [Prefix/]Suite/Type.Test for a type.
    if "value_param" in facts:
        group, name = group.rpartition("/")[2], name.partition("/")[0]
    elif "type_param" in facts:
        group = group.rsplit("/", 1)[0]
    elif name.endswith("]"):
        name = name.partition("[")[0] or name
    return f"{group}.{name}" if group else name


def _outcome(element: Element) -> tuple[Status, str, str]:
    """With a line and a longer text about it."""
    if len(element):
        failures = [child for child in element if child.tag in _FAILURES]
        attempts = [child for child in element if child.tag in _ATTEMPTS]
        if failures or attempts:
            never_passed = failures or any(each.tag.startswith("rerun") for each in attempts)
            return Status.FAILED if never_passed else Status.FLAKY, *_texts(failures + attempts)
        if (skip := element.find("skipped")) is not None:
            reason = skip.get("message") or skip.text or ""
            if reason == "collection skipped":
                reason = skip.text or reason
            did_run = skip.get("type") == "pytest.xfail" and not reason.startswith("[NOTRUN]")
            return Status.EXPECTED_FAILURE if did_run else Status.SKIPPED, _one_line(reason), ""
    mark = element.get("status", "run")
    if mark != "run" and _is_marked_failed(element):
        return Status.FAILED, f'the XML has status="{mark}"', element.findtext("system-out", "")
    if mark in ("notrun", "disabled", "skipped") or element.get("result") in ("skipped", "suppressed"):
        is_disabled = mark == "disabled" or "DISABLED_" in element.get("classname", "") + element.get("name", "")
        return Status.SKIPPED, "disabled" if is_disabled else "", ""
    return Status.PASSED, "", ""


def _texts(failures: list[Element]) -> tuple[str, str]:
    """A line and a longer text about all of them."""
    messages, texts = [], []
    for each in failures:
        message = each.get("message", "")
        text = (each.findtext("stackTrace") or each.text or "").strip("\n")
        texts.append(text if text.strip() else message)
        messages.append(_one_line(message or text))
    return joined(messages), "\n\n".join(texts)


def _one_line(text: str) -> str:
    lines = text.strip().split("\n")
    # gtest's messages begin with a line that holds only a place.
    is_place = len(lines) > 1 and re.fullmatch(r"\S+:\d+", lines[0])
    return " ".join(each.strip() for each in lines[1:]) if is_place else lines[0]


def _error_line(traceback: str) -> str:
    """pytest marks the error's lines with an E."""
    return match[1] if (match := re.search(r"^E +(.*)", traceback, re.MULTILINE)) else _one_line(traceback)


def _property_pairs(element: Element) -> list[tuple[str, str]]:
    holders = element.findall("properties")
    return [(each.get("name", ""), each.get("value", each.text or "")) for holder in holders for each in holder]


def _seconds(element: Element) -> float:
    try:
        seconds = float(element.get("time", 0))
    except ValueError:
        return 0.0
    return seconds if 0 <= seconds < math.inf else 0.0


def _replay(label: str, device: str, gtest_name: str = "") -> str:
    if not label.startswith(("//", "@")):
        return ""
    words = ["bazel", "test", label]
    if device == "cuda":
        words.append("--config=cuda")
    if gtest_name:
        words.append(f"--test_filter={gtest_name}")
    return shlex.join(words)
