"""Finds the results under the paths that the user gives."""

import dataclasses
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from devtest.cli.reporting import json_report
from devtest.cli.reporting.inputs import bazel_run, build_events, junit, testlogs
from devtest.cli.reporting.results import BAD, Machine, Result, Target, TargetStatus, Unreadable, merge_repeats
from devtest.settings import UsageError

_EVENT_FILES = (build_events.BUNDLE_FILE, build_events.BAZEL_FILE)


def load(arguments: Sequence[str], event_file: Path | None = None) -> list[Machine]:
    """Each argument is a PATH or a NAME=PATH. The machines get distinct names."""
    if event_file and (len(arguments) > 1 or not event_file.is_file()):
        raise UsageError(
            f"--events takes one existing file and goes with one folder. For several, copy each one's file into it as "
            f"{build_events.BAZEL_FILE}."
        )
    machines, seen = [], Counter[str]()
    for argument in dict.fromkeys(arguments):
        name, _, text = argument.partition("=")
        if os.path.lexists(argument) or not text:
            name, text = "", argument
        for machine in _load_path(Path(text).expanduser(), name, event_file):
            seen[machine.name] += 1
            suffix = f" ({seen[machine.name]})" * (seen[machine.name] > 1)
            machines.append(dataclasses.replace(machine, name=machine.name + suffix))
    return machines


def _load_path(path: Path, name: str, event_file: Path | None) -> list[Machine]:
    if not (path.exists() or (path.is_symlink() and path.name == testlogs.LINK)):
        raise UsageError(f"{path} does not exist: run the tests first, or give a folder of results or an XML file.")
    if path.is_file():
        if event_file:
            raise UsageError(f"--events goes with a folder, and {path} is a file.")
        if path.suffix.lower() != ".json":
            return [_read_xml_files(name or str(path), [path], None, [])]
        return _renamed(json_report.read(path), name, path)
    name, logs = name or str(path), _top_of_logs(path)
    if found := event_file or _event_file_of(logs):
        return [_read_run(name, found, logs, path)]
    return _search(name, path, logs)


def _renamed(machines: list[Machine], name: str, path: Path) -> list[Machine]:
    """Stored machines keep their names, unless the user gives another or they have the name that all would have."""
    if len(machines) == 1 and (name or Path(machines[0].name).name == testlogs.LINK):
        return [dataclasses.replace(machines[0], name=name or str(path))]
    return [dataclasses.replace(each, name=f"{name}/{each.name}") if name else each for each in machines]


def _top_of_logs(path: Path) -> Path:
    """The folder laid out as bazel-testlogs that `path` is a part of, or else `path`."""
    # An event file in a workspace's root goes with the link beside it, not with every folder below.
    for folder in (path, *path.parents):
        if folder.name == testlogs.LINK or (folder / build_events.BUNDLE_FILE).is_file():
            return folder
    return path


def _event_file_of(logs: Path) -> Path | None:
    if os.path.lexists(logs / testlogs.LINK):
        return None
    candidates = [logs / name for name in _EVENT_FILES] + [logs.parent / build_events.BAZEL_FILE] * (
        logs.name == testlogs.LINK
    )
    return next(filter(Path.is_file, candidates), None)


def _read_run(name: str, event_file: Path, logs: Path, within: Path) -> Machine:
    try:
        run = build_events.read(event_file)
    except Unreadable as error:
        return Machine(name, problems=(str(error),))
    if run.command not in ("test", "coverage"):
        problem = (
            f"{event_file} describes `bazel {run.command}`, which ran no test: "
            "in .bazelrc, give --build_event_json_file to `test` only, and run the tests again."
        )
        return Machine(name, problems=(problem,))
    return bazel_run.read(name, run, logs, within)


def _search(name: str, top: Path, logs: Path) -> list[Machine]:
    """Each run below `top` that has an event file is a machine. The other XML files together are one more."""
    machines: list[Machine] = []
    files: list[Path] = []
    problems: list[str] = []
    for folder, folders, names in testlogs.walk(top, problems):
        files += [folder / each for each in names if each.lower().endswith(".xml")]
        for child in [folder / each for each in folders]:
            if child.name == testlogs.LINK or _event_file_of(child):
                folders.remove(child.name)
                machines += _load_path(child, os.path.normpath(f"{name}/{child.relative_to(top)}"), None)
    rest = _read_xml_files(name, files, logs, problems)
    if rest.results or rest.targets or rest.problems:
        return [*machines, rest]
    return machines or [Machine(name, problems=(f"{top} holds no test results.",))]


def _read_xml_files(name: str, files: Sequence[Path], logs: Path | None, problems: list[str]) -> Machine:
    """With no event file. `logs` is None for a file that the user named."""
    results: list[Result] = []
    warnings: list[str] = []
    has_failed: dict[str, bool] = {}
    for path in files:
        is_bazels = path.name == "test.xml"
        top = logs or _top_of_logs(path.parent)
        try:
            document = junit.read(path, guessed_label=testlogs.label_of(path.parent.relative_to(top)) * is_bazels)
        except Unreadable as error:
            is_bystander = isinstance(error, junit.NotJUnit) and logs and not is_bazels
            problems += [] if is_bystander else [str(error)]
            continue
        if not (document.results or document.target):
            (warnings if logs else problems).append(f"{path} holds no case.")
        results += document.results
        warnings += testlogs.warnings_of(document.target, path, document.warnings)
        if label := document.target:
            has_failed[label] = has_failed.get(label) or any(each.status in BAD for each in document.results)
    targets = tuple(
        Target(label, TargetStatus.FAILED if failed else TargetStatus.PASSED) for label, failed in has_failed.items()
    )
    return Machine(
        name, merge_repeats(results), targets, warnings=tuple(dict.fromkeys(warnings)), problems=tuple(problems)
    )
