"""`devtest report`: what ran where, what failed, and what ran nowhere."""

import argparse
import gc
import re
import sys
from pathlib import Path

from devtest.cli.reporting import findings, json_report
from devtest.cli.reporting.inputs import paths, testlogs
from devtest.settings import UsageError, unknown

_ROWS = 20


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
    if args.json and args.json == args.html:
        raise UsageError("--json and --html need different files.")
    # The heap only grows, so collections would cost time and free nothing.
    gc.disable()
    try:
        return _report(args, fail_on)
    finally:
        gc.enable()


def _report(args: argparse.Namespace, fail_on: list[str]) -> int:
    from devtest.cli.reporting.outputs import terminal

    machines = paths.load(args.paths or [_default_path()], args.events)
    old = paths.load(args.against) if args.against else None
    if old is not None and not any(each.results or each.problems for each in old):
        raise UsageError(f"--against {' '.join(args.against)} holds no case, so nothing could be found missing.")
    found = findings.find(machines, old, args.allow)
    verdict = findings.judge(found, fail_on)
    if args.json:
        _write(args.json, json_report.render(found, verdict))
    if args.html:
        from devtest.cli.reporting.outputs import page

        _write(args.html, page.render(found, verdict))
    terminal.show(
        found, verdict, None if args.all else _ROWS, sys.stderr if "-" in (args.json, args.html) else sys.stdout
    )
    return verdict.exit_code


def _conditions(values: list[str]) -> list[str]:
    names = re.findall(r"[^,\s]+", ",".join(values).lower().replace("_", "-"))
    for name in names or [""] * bool(values):
        if name not in findings.CONDITIONS:
            raise unknown("--fail-on condition", name, findings.CONDITIONS)
    return names


def _default_path() -> str:
    """The logs of the workspace that holds the current folder."""
    links = (Path(*[".."] * up, testlogs.LINK) for up in range(len(Path.cwd().parts)))
    return str(next((each for each in links if each.is_symlink() or each.is_dir()), testlogs.LINK))


def _write(name: str, text: str) -> None:
    if name == "-":
        sys.stdout.write(text)
        return
    path = Path(name).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}.") from None
