"""The results of the run that an event file describes. XML that it does not name is an earlier run's."""

import itertools
from pathlib import Path

from devtest.cli.reporting.inputs import junit, testlogs
from devtest.cli.reporting.inputs.build_events import Attempt, Run, TargetEvents
from devtest.cli.reporting.results import (
    BAD,
    BAD_TARGET,
    Machine,
    Result,
    Status,
    Target,
    TargetStatus,
    Unreadable,
    as_retried,
    merge_repeats,
    worst_target_status,
)

# File times and Bazel's clock may differ by this much.
_SLACK_SECONDS = 1
_WRITTEN_LATER = (
    "was written after the run that the event file describes, by `bazel run` or by a run with another event file or "
    "none: run `bazel test` again, or name that file with --events."
)


def read(name: str, run: Run, logs: Path, within: Path) -> Machine:
    """`logs` is laid out as bazel-testlogs. Only the targets whose logs belong under `within` count."""
    reader, part = _Reader(run, logs), within.relative_to(logs)
    targets = tuple(
        reader.read_target(label, events)
        for label, events in sorted(run.targets.items())
        if events.is_test is not False and testlogs.folder_of(label).is_relative_to(part)
    )
    present = (folder / "test.xml" for folder, _, files in testlogs.walk(within, []) if "test.xml" in files)
    stale = [path for path in present if path.relative_to(logs) not in reader.named]
    problems = [*run.problems, *reader.problems]
    if newer := next(filter(reader.is_newer_than_run, stale), None):
        problems.append(f"{newer} {_WRITTEN_LATER}")
    is_explained = run.exit_name == "TESTS_FAILED" and (part.parts or any(t.status in BAD_TARGET for t in targets))
    if run.exit_name != "SUCCESS" and not is_explained:
        problems.append(f"Bazel ended with {run.exit_name}, so tests may be missing: see its output.")
    warnings = tuple(dict.fromkeys(reader.warnings))
    return Machine(name, merge_repeats(reader.results), targets, run.started, len(stale), warnings, tuple(problems))


class _Reader:
    def __init__(self, run: Run, logs: Path) -> None:
        self._run, self._logs = run, logs
        # The folder that Bazel wrote, not a copy: the events' own paths and times hold.
        is_original = run.exec_root and logs.resolve().is_relative_to(run.exec_root.resolve())
        self._exec_root = run.exec_root if is_original else None
        self.results: list[Result] = []
        self.warnings: list[str] = []
        self.problems: list[str] = []
        self.named: set[Path] = set()

    def read_target(self, label: str, events: TargetEvents) -> Target:
        statuses = list(events.statuses)
        ordered = sorted(events.attempts, key=lambda each: (each.configuration, each.shard, each.run, each.number))
        for _, group in itertools.groupby(ordered, lambda each: (each.configuration, each.shard, each.run)):
            *earlier, last = group
            results = self._read_attempt(label, last, ordered, is_last=True)
            self.results += results
            for attempt in earlier:
                self.results += as_retried(self._read_attempt(label, attempt, ordered, is_last=False))
            is_flaky = bool(earlier) and last.status is TargetStatus.PASSED
            statuses.append(TargetStatus.FLAKY if is_flaky else last.status)
        if events.announced - {(each.shard, each.run) for each in ordered}:
            statuses.append(TargetStatus.NOT_RUN)
        if TargetStatus.SKIPPED in statuses and not ordered:
            statuses = [TargetStatus.SKIPPED]
        status = worst_target_status(
            statuses or [TargetStatus.FILTERED_OUT if events.is_built else TargetStatus.NOT_RUN]
        )
        is_left_out = status in (TargetStatus.SKIPPED, TargetStatus.FILTERED_OUT)
        tags = ", ".join(tag for tag in events.tags if not tag.startswith("resources:"))
        reason = f"tagged {tags}" if is_left_out and tags else events.explanation
        return Target(label, status, reason, cached=bool(ordered) and all(each.cached for each in ordered))

    def _read_attempt(self, label: str, attempt: Attempt, every: list[Attempt], is_last: bool) -> list[Result]:
        path, results = self._locate(label, attempt, every, is_last), []
        try:
            if attempt.xml is not None:
                if self.is_newer_than_run(path):
                    raise Unreadable(f"{path} {_WRITTEN_LATER}")
                document = junit.read(path, label)
                results = document.results
                if is_last:
                    self.warnings += testlogs.warnings_of(label, path, document.warnings)
            elif attempt.status is TargetStatus.PASSED:
                results = [junit.whole_target(label, Status.PASSED, attempt.seconds)]
        except Unreadable as error:
            # An attempt that was tried again may well have died while writing.
            if is_last:
                self.problems.append(str(error))
        is_failure = attempt.status in (TargetStatus.FAILED, TargetStatus.TIMED_OUT)
        if is_failure and not any(each.status in BAD for each in results):
            results.append(junit.unexplained_failure(label, path, attempt.status, attempt.seconds))
        elif attempt.status is TargetStatus.TIMED_OUT:
            results = [r._replace(message="the target timed out") if r.case.name == label else r for r in results]
        return results

    def _locate(self, label: str, attempt: Attempt, every: list[Attempt], is_last: bool) -> Path:
        if attempt.xml:
            relative = Path(attempt.xml)
        else:
            shards, runs = max(each.shard for each in every), max(each.run for each in every)
            earlier = None if is_last else attempt.number
            relative = Path(testlogs.xml_of(label, attempt.shard, shards, attempt.run, runs, earlier))
        self.named.add(relative)
        if self._exec_root and attempt.output_folder:
            # A later build with other flags points the link elsewhere, and a transition puts logs elsewhere.
            written = self._exec_root / "bazel-out" / attempt.output_folder / "testlogs"
            if written.resolve() != self._logs.resolve():
                return written / relative
        return self._logs / relative

    def is_newer_than_run(self, path: Path) -> bool:
        finished = self._run.finished
        return bool(self._exec_root and finished and path.exists() and path.stat().st_mtime > finished + _SLACK_SECONDS)
