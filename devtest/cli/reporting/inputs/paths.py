"""Finds the results under the paths that the user gives."""

import dataclasses
import os
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from devtest.cli.reporting import json_report
from devtest.cli.reporting.inputs import bazel_run, build_events, junit, testlogs
from devtest.cli.reporting.results import (
    BAD,
    Machine,
    Result,
    Target,
    TargetStatus,
    Unreadable,
    as_retried,
    merge_repeats,
)
from devtest.settings import UsageError

_EVENT_FILES = (build_events.BUNDLE_FILE, build_events.BAZEL_FILE)


def named_path(argument: str) -> tuple[str, Path]:
    """Takes a PATH, or a NAME=PATH."""
    name, _, text = argument.partition("=")
    if os.path.lexists(argument) or not text:
        name, text = "", argument
    return name, Path(text).expanduser()


class Loader:
    """Reads results, and notes which files it came across.

    Args:
        passed_over: Stored reports that a search of a folder leaves out.
    """

    def __init__(self, passed_over: Collection[Path] = ()) -> None:
        self._passed_over = {each.resolve() for each in passed_over}
        self.reports: set[Path] = set()
        self.exposed_events: set[Path] = set()
        """Event files in a workspace's root, where an archive or an upload may take them."""

    def load(self, arguments: Sequence[str], event_file: Path | None = None) -> list[Machine]:
        """The machines get distinct names."""
        if event_file and (len(arguments) > 1 or not event_file.is_file()):
            raise UsageError(
                "--events takes one existing file and goes with one folder. For several, store each folder's report "
                "with --json, and give those."
            )
        machines, seen = [], Counter[str]()
        for name, path in dict.fromkeys(map(named_path, arguments)):
            for machine in self._load_path(path, name, event_file):
                seen[machine.name] += 1
                count = seen[machine.name]
                machines.append(
                    dataclasses.replace(machine, name=f"{machine.name} ({count})") if count > 1 else machine
                )
        return machines

    def _load_path(self, path: Path, name: str, event_file: Path | None = None) -> list[Machine]:
        if not (path.exists() or (path.is_symlink() and path.name == testlogs.LINK)):
            raise UsageError(f"{path} does not exist: run the tests first, or give a folder of results or an XML file.")
        if path.exists() and not path.is_dir():
            if event_file:
                raise UsageError(f"--events goes with a folder, and {path} is a file.")
            if path.suffix.lower() == ".json" or (path.is_file() and json_report.is_report(path)):
                self.reports.add(path.resolve())
                return _renamed(json_report.read(path), name, path)
            return [_read_xml_files(name or str(path), [path], None, [])]
        name, logs = name or str(path), _top_of_logs(path)
        if logs.name == testlogs.LINK and (beside := logs.parent / build_events.BAZEL_FILE).is_file():
            self.exposed_events.add(beside)
        if found := event_file or _event_file_of(logs):
            return [_read_run(name, found, logs, path)]
        return self._search(name, path, logs)

    def _search(self, name: str, top: Path, logs: Path) -> list[Machine]:
        """Each stored report, and each run with an event file, is a machine. The other XML files are one more."""
        machines: list[Machine] = []
        files: list[Path] = []
        problems: list[str] = []
        for folder, folders, names in testlogs.walk(top, problems):
            files += [folder / each for each in names if each.lower().endswith(".xml")]
            runs = [each for each in folders if each == testlogs.LINK or _event_file_of(folder / each)]
            folders[:] = [each for each in folders if each not in runs]
            reports = [each for each in names if each.lower().endswith(".json") and self._is_input(folder / each)]
            for child in (folder / each for each in (*runs, *reports)):
                machines += self._load_path(child, os.path.normpath(f"{name}/{child.relative_to(top)}"))
        rest = _read_xml_files(name, files, logs, problems)
        if rest.results or rest.targets or rest.problems or (machines and rest.warnings):
            return [*machines, rest]
        return machines or [Machine(name, problems=(f"{top} holds no test results.",))]

    def _is_input(self, path: Path) -> bool:
        return path.is_file() and path.resolve() not in self._passed_over and json_report.is_report(path)


def _renamed(machines: list[Machine], name: str, path: Path) -> list[Machine]:
    """Stored machines keep their names, unless the user gives another or they have the name that all would have."""
    if len(machines) == 1 and (name or Path(machines[0].name).name == testlogs.LINK):
        return [dataclasses.replace(machines[0], name=name or str(path))]
    return [dataclasses.replace(each, name=f"{name}/{each.name}") if name else each for each in machines]


def _top_of_logs(path: Path) -> Path:
    """The folder laid out as bazel-testlogs that `path` is a part of, or else `path`."""
    # An event file in a workspace's root goes with the link beside it, not with every folder below.
    for folder in (path, *path.parents):
        is_bazels = folder.name == testlogs.LINK or testlogs.output_base_of(folder)
        if is_bazels or (folder / build_events.BUNDLE_FILE).is_file():
            return folder
    return path


def _event_file_of(logs: Path) -> Path | None:
    if os.path.lexists(logs / testlogs.LINK):
        return None
    candidates = [logs / name for name in _EVENT_FILES]
    if logs.name == testlogs.LINK:
        candidates.append(logs.parent / build_events.BAZEL_FILE)
    if output_base := testlogs.output_base_of(logs):
        candidates.append(output_base / build_events.PRIVATE_FILE)
    return max(filter(Path.is_file, candidates), key=os.path.getmtime, default=None)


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


def _left_by_bazel(xml: Path, document: junit.Document) -> list[Result]:
    """The failures that only the files beside a test's XML show."""
    found = []
    if testlogs.has_failed(xml) and not any(each.status in BAD for each in document.results):
        found.append(junit.unexplained_failure(document.target or str(xml), xml, TargetStatus.FAILED))
    for attempt in testlogs.earlier_attempts(xml):
        try:
            failures = as_retried(junit.read(attempt, document.target).results)
        except Unreadable:
            failures = []
        label = document.target or str(xml)
        found += failures or as_retried([junit.unexplained_failure(label, attempt, TargetStatus.FAILED)])
    return found


def _read_xml_files(name: str, files: Sequence[Path], logs: Path | None, problems: list[str]) -> Machine:
    """With no event file. `logs` is None for a file that the user named."""
    results: list[Result] = []
    warnings: list[str] = []
    has_failed: dict[str, bool] = {}
    for path in files:
        is_bazels = path.name == "test.xml"
        top = logs or _top_of_logs(path.parent)
        guess = testlogs.label_of(path.parent.relative_to(top)) if is_bazels else ""
        try:
            document = junit.read(path, guessed_label=guess)
        except Unreadable as error:
            is_bystander = isinstance(error, junit.NotJUnit) and logs and not is_bazels
            problems += [] if is_bystander else [str(error)]
            continue
        if not (document.results or document.target):
            (warnings if logs else problems).append(f"{path} holds no case.")
        found = document.results + (_left_by_bazel(path, document) if is_bazels else [])
        results += found
        warnings += testlogs.warnings_of(document.target, path, document.warnings)
        if label := document.target:
            has_failed[label] = has_failed.get(label) or any(each.status in BAD for each in found)
    targets = tuple(
        Target(label, TargetStatus.FAILED if failed else TargetStatus.PASSED) for label, failed in has_failed.items()
    )
    return Machine(
        name, merge_repeats(results), targets, warnings=tuple(dict.fromkeys(warnings)), problems=tuple(problems)
    )
