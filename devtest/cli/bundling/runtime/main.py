"""`python BUNDLE [TARGET...] [FLAGS]`."""

import argparse
import dataclasses
import os
import platform
import shutil
import sys
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from devtest import settings
from devtest.cli.bundling import manifest
from devtest.cli.bundling.manifest import Target
from devtest.cli.bundling.runtime import environment, results_folder, schedule, selection, summary
from devtest.cli.bundling.runtime.bazel_protocol import Attempt, Request
from devtest.cli.bundling.runtime.process import Process
from devtest.hardware import profile
from devtest.hardware.profile import Profile
from devtest.runner.process import children
from devtest.settings import UsageError


def main(archive: zipfile.ZipFile, work: str, arguments: Sequence[str]) -> int:
    """`work` is a private folder that holds the devtest package."""
    args = _parser(Path(str(archive.filename)).name).parse_intermixed_args(arguments)
    try:
        bundle = manifest.parse(archive.read(manifest.MEMBER))
        targets = selection.select(bundle.targets, args.targets, args.test_tag_filters)
        if shards := args.test_sharding_strategy:
            targets = [dataclasses.replace(each, shards=shards) if each.device_target else each for each in targets]
        if args.list:
            for each in targets:
                _say(f"{each.label}  [{', '.join(each.tags)}]" + ("" if each.executable else "  (not built)"))
            return 0 if targets else summary.NOTHING_RAN
        _check_machine(bundle.machine, work)
        return _run(archive, targets, Path(work), args)
    except (UsageError, OSError) as error:
        print(f"devtest: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return summary.INTERRUPTED


def _parser(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python {name}", description="Runs the tests that `devtest bundle` packed.")
    add = parser.add_argument
    add("targets", nargs="*", metavar="TARGET", help="Bazel's patterns; by default all")
    add("--list", action="store_true", help="show the selected targets with their tags, and run none")
    add("-o", "--output", type=Path, metavar="FOLDER", help="for logs and XML; by default a new NAME-testlogs here")
    add("-j", "--jobs", type=_positive, default=len(os.sched_getaffinity(0)), help="how many tests run at once")
    add("--hardware", type=Path, metavar="FILE", help="skip by this profile, so that lost hardware fails")
    add("--test_tag_filters", default="", metavar="TAGS", help="as in --test_tag_filters=gpu,-magma")
    add("--test_filter", metavar="FILTER", help="run only these cases")
    add("--test_arg", action="append", default=[], metavar="WORD", help="as in --test_arg=--test_slow")
    add("--test_env", action="append", default=[], metavar="NAME[=VALUE]", help="with no value, this shell's")
    add("--test_timeout", type=_positive, metavar="SECONDS", help="instead of each target's own")
    add("--test_sharding_strategy", type=_forced, metavar="forced=N", help="split each device test into N shards")
    add("--test_output", choices=("summary", "errors", "all"), default="errors", help="which logs to print")
    return parser


def _positive(text: str) -> int:
    if not text.strip().isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"write a whole number above 0, not {text!r}")
    return int(text)


def _forced(text: str) -> int:
    if not text.startswith("forced="):
        raise argparse.ArgumentTypeError(f"write forced=N, not {text!r}")
    return _positive(text.removeprefix("forced="))


def _check_machine(built_for: str, work: str) -> None:
    if built_for and built_for != platform.machine():
        raise UsageError(
            f"this bundle holds programs for {built_for}: build it on a machine with {platform.machine()}."
        )
    if os.statvfs(work).f_flag & os.ST_NOEXEC or ":" in work or ";" in work:
        raise UsageError(f"tests cannot run from {work} (noexec, or : or ; in its name): set TMPDIR to another folder.")


def _test_env(words: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    parts = [word.partition("=") for word in words]
    if not all(name for name, _, _ in parts):
        raise UsageError("--test_env takes NAME or NAME=VALUE.")
    return {name: value if equals else environ[name] for name, equals, value in parts if equals or name in environ}


def _run(archive: zipfile.ZipFile, targets: Sequence[Target], work: Path, args: argparse.Namespace) -> int:
    base_env, test_env = environment.base_environment(os.environ), _test_env(args.test_env, os.environ)
    request = Request(base_env, os.environ, test_env, args.test_arg, args.test_filter, args.test_timeout)
    gpu_slots = settings.read({"DEVTEST_GPU_SLOTS": (base_env | test_env).get("DEVTEST_GPU_SLOTS", "")}).gpu_slots
    stored = args.hardware or os.environ.get("DEVTEST_HARDWARE", "").strip()
    planned = profile.load(Path(stored).expanduser()) if stored else None
    found = None
    if any(map(_asks_for_hardware, targets)):
        found = environment.probe(archive, targets, work, base_env | test_env)
    skipped = {each.label: why for each in targets if (why := selection.skip_reason(each, planned or found))}
    to_run = [each for each in targets if each.label not in skipped]
    shares = {each.label: schedule.share_of(each, args.jobs, gpu_slots, planned or found) for each in to_run}

    root = args.output.expanduser() if args.output else results_folder.new_folder(Path(str(archive.filename)).stem)
    logs = results_folder.ResultsFolder(root, to_run)
    if found:
        (root / results_folder.HARDWARE).write_text(found.to_json() + "\n")
    _say(_headline(len(to_run), found))
    for each in targets:
        if each.label in skipped:
            logs.record_skip(each, skipped[each.label])

    def start(attempt: Attempt) -> Process:
        return Process(attempt, request, archive, work, logs.open_log(attempt))

    finished = []
    children.adopt_orphans()
    try:
        for outcome, process in schedule.run_all(to_run, shares, start):
            finished.append(summary.read(outcome, logs.record(outcome, process.scratch if process else None)))
            _show(finished[-1], args.test_output)
    finally:
        children.kill_children(spared=())
    lines, exit_code = summary.conclude(finished, skipped)
    _say("\n".join(["", *lines, f"Logs and XML are in {root}"]))
    return exit_code


def _asks_for_hardware(target: Target) -> bool:
    described = target.device_target
    return bool(described and (described.needs or described.device != "cpu"))


def _headline(count: int, found: Profile | None) -> str:
    details = found.details if found else {"python": platform.python_version()}
    named = [f"{name} {details[name]}" for name in ("python", "torch", "driver") if name in details]
    gpus = [details.get("gpu_models") or "no GPU"] if found else []
    return f"Running {count} test targets with {', '.join(named + gpus)}"


def _show(finished: summary.Finished, wanted: str) -> None:
    outcome = finished.outcome
    if not finished.log:
        return
    reason = f" ({outcome.reason})" if outcome.reason else ""
    _say(f"{outcome.status}: {outcome.attempt} in {outcome.seconds:.1f}s{reason}")
    if wanted == "all" or (wanted == "errors" and outcome.status in ("FAILED", "TIMEOUT")):
        _say(f"{'=' * 20} Test output for {outcome.attempt}:")
        with finished.log.open("rb") as log:
            shutil.copyfileobj(log, sys.stdout.buffer)
        _say("=" * 80)


def _say(text: str) -> None:
    print(text, flush=True)
