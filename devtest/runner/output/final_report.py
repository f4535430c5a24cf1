"""Reports a finished run: the summary in the log, Bazel's warnings, the XML, and what failed for next time."""

import os

from devtest.request import Request
from devtest.result_files import ResultFile
from devtest.results import CaseId
from devtest.runner import verdict
from devtest.runner.output import console, junit
from devtest.runner.planning import last_failed
from devtest.runner.process.journal import Progress


def write(request: Request, progress: Progress, stopped_because: str, seconds: float, xml: ResultFile | None) -> int:
    """Returns the exit status."""
    current, file = request.settings, os.path.relpath(request.files[0] or "__main__")
    label = current.target.label if current.target else ""
    judged = verdict.judge(progress, current, CaseId(file, "", label or file), stopped_because)
    notes = [*(progress.plan.notes if progress.plan else ()), *judged.warnings]
    if progress.refusal:
        console.log(f"devtest: {progress.refusal}")
    elif not current.list_only or not progress.plan or current.is_under_bazel:
        for note in notes:
            console.log(f"devtest: {note}")
        console.log(console.summary(judged.results, seconds))
    if judged.warnings and (warnings_file := os.environ.get("TEST_WARNINGS_OUTPUT_FILE")):
        with open(warnings_file, "a") as warnings:
            warnings.writelines(f"{warning}\n" for warning in judged.warnings)
    if progress.plan and not (current.is_under_bazel or current.list_only):
        last_failed.update(judged.results, is_complete=not progress.plan.is_narrowed and current.shard_count == 1)
    if xml:
        about_run = [("seed", current.seed), ("target", label), *(("warning", each) for each in notes)]
        junit.write(xml, label or file, judged.results, about_run)
    return judged.exit_code
