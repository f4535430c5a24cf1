"""`devtest report`: what ran where, what failed, and what ran nowhere."""

import argparse
import gc
import re
import sys
from collections.abc import Collection
from pathlib import Path

from devtest.cli.reporting import findings, json_report
from devtest.cli.reporting.inputs import paths, testlogs
from devtest.result_files import Kind, ResultFile
from devtest.settings import UsageError, unknown

_ROWS = 20
_PAGE = Kind("a report's page", rb"<!DOCTYPE html>.*?<title>devtest: ")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    conditions = "; ".join(f"{name}: {meaning}" for name, meaning in findings.CONDITIONS.items())
    parser.epilog = "Exit status: 0 passed, 1 failed or incomplete, 2 bad usage, 5 no case ran."
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="[NAME=]PATH",
        help=f"one for each machine: a folder of results, JUnit XML or a report's JSON (default: {testlogs.LINK})",
    )
    parser.add_argument("--html", metavar="FILE", help="write a self-contained page")
    parser.add_argument("--json", metavar="FILE", help="write all results and findings; - for standard output")
    parser.add_argument(
        "--against",
        action="append",
        metavar="OLD",
        help="list the cases that vanished or turned into skips since these results; may be repeated",
    )
    parser.add_argument("--fail-on", action="append", default=[], metavar="WHAT,...", help=f"also fail on {conditions}")
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="GLOB",
        help="a test, file or target that may be missing under --fail-on; may be repeated",
    )
    parser.add_argument("--events", type=Path, metavar="FILE", help="Bazel's build event file, if it is elsewhere")
    parser.add_argument("--all", action="store_true", help=f"print whole lists, not their first {_ROWS} rows")


def run(args: argparse.Namespace) -> int:
    fail_on = _conditions(args.fail_on)
    if "lost" in fail_on and not args.against:
        raise UsageError("--fail-on=lost needs older results: name them with --against.")
    # The heap only grows, so collections would cost time and free nothing.
    gc.disable()
    try:
        return _report(args, fail_on)
    finally:
        gc.enable()


def _report(args: argparse.Namespace, fail_on: list[str]) -> int:
    from devtest.cli.reporting.outputs import terminal

    arguments = args.paths or [_default_path()]
    given = [paths.named_path(each)[1] for each in arguments]
    input_names = {each.name for each in given}
    json_file = ResultFile(args.json, json_report.KIND, "--json", given) if args.json else None
    html_file = ResultFile(args.html, _PAGE, "--html", given) if args.html else None
    if json_file and html_file and (json_file.path == html_file.path or (json_file.is_stdout and html_file.is_stdout)):
        raise UsageError("--json and --html need different files.")

    baseline = paths.Loader()
    old = baseline.load(args.against) if args.against else None
    if old is not None and not any(each.results or each.problems for each in old):
        raise UsageError(f"--against {' '.join(args.against)} holds no case, so nothing could be found missing.")
    replaceable = set(baseline.reports)
    if json_file and _was_made_from(json_file, input_names):
        replaceable.add(json_file.path)
    loader = paths.Loader(passed_over=replaceable)
    machines = loader.load(arguments, args.events)
    # As in `devtest report --json *.json`, where the shell puts an input after the flag.
    if json_file and loader.reports and json_file.path not in replaceable and _holds_a_report(json_file):
        raise json_file.refusal(
            "it holds a report of other results, and looks like one more input",
            "--json names the file to write: name another, or delete this one first",
        )

    for path in loader.exposed_events:
        print(
            f"devtest: {path} holds your whole environment. Delete it, and copy the lines of devtest's "
            "tools/devtest.bazelrc into .bazelrc anew: they keep the file out of the workspace.",
            file=sys.stderr,
        )

    found = findings.find(machines, old, args.allow)
    verdict = findings.judge(found, fail_on)
    outputs = [each for each in (json_file, html_file) if each]
    stream = sys.stderr if any(each.is_stdout for each in outputs) else sys.stdout
    if json_file and verdict.exit_code and json_file.path in baseline.reports:
        print(f"{args.json} stays as it was: a report that fails does not replace its baseline.\n", file=stream)
    elif json_file:
        json_file.write(json_report.render(found, verdict, input_names))
    if html_file:
        from devtest.cli.reporting.outputs import page

        html_file.write(page.render(found, verdict))
    terminal.show(found, verdict, None if args.all else _ROWS, stream)
    return verdict.exit_code


def _holds_a_report(file: ResultFile) -> bool:
    return not file.is_stream and file.path.is_file() and json_report.is_report(file.path)


def _was_made_from(file: ResultFile, input_names: Collection[str]) -> bool:
    """Whether it is what an earlier call with such inputs wrote."""
    return _holds_a_report(file) and any(each in input_names for each in json_report.inputs_of(file.path))


def _conditions(values: list[str]) -> list[str]:
    names = [name for value in values for name in re.findall(r"[^,\s]+", value.lower().replace("_", "-")) or [""]]
    for name in names:
        if name not in findings.CONDITIONS:
            raise unknown("--fail-on condition", name, findings.CONDITIONS)
    return names


def _default_path() -> str:
    """The logs of the workspace that holds the current folder."""
    links = (Path(*[".."] * up, testlogs.LINK) for up in range(len(Path.cwd().parts)))
    return str(next((each for each in links if each.is_symlink() or each.is_dir()), testlogs.LINK))
