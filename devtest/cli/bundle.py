"""`devtest bundle`: builds tests here, and packs them to run on another machine."""

import argparse
import shlex
import sys
from pathlib import Path

from devtest.cli.bundling import archive, bazel, contents
from devtest.result_files import ResultFile
from devtest.settings import UsageError

_LARGE_BYTES = 32 << 20
_RUN_TIME_FLAGS = ("--test_arg", "--test_env", "--test_filter", "--test_timeout")
_UNSUPPORTED_FLAGS = ("--run_under", "--runs_per_test")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("targets", nargs="+", metavar="TARGET", help="Bazel's patterns; put -//left:out after --")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the bundle to write")
    parser.add_argument("--config", action="append", default=[], help="for Bazel; the gpu targets need cuda")
    parser.add_argument("--test_tag_filters", metavar="TAGS", help="for Bazel, as in --test_tag_filters=gpu,-magma")
    parser.add_argument("--bazel_flag", action="append", default=[], metavar="FLAG", help="as in --bazel_flag=--jobs=4")
    parser.add_argument("--bazel", metavar="PROGRAM", help="by default the workspace's tools/bazel, or bazel")


def run(args: argparse.Namespace) -> int:
    destination, flags = ResultFile(args.output, archive.KIND, "-o"), _flags(args)
    if destination.is_stream:
        raise destination.refusal("it is not a regular file", "Name a file, such as tests.pyz")
    try:
        built, skipped = bazel.build(args.bazel or bazel.find_program(Path.cwd()), args.targets, flags)
    except bazel.BuildError as error:
        print("devtest: Bazel failed, so no bundle was written.", file=sys.stderr)
        return error.exit_code
    gpu_tests = sum("gpu" in each.tags for each in skipped)
    advice = " The gpu targets need --config=cuda." if gpu_tests and "--config=cuda" not in flags else ""
    if not built:
        cause = f"Bazel skipped all {len(skipped)} tests" if skipped else "these patterns and tags select no test"
        raise UsageError(f"there is nothing to bundle: {cause}.{advice}")

    chosen = [contents.choose(each) for each in built]
    tests = [(each.target, its.sources) for each, its in zip(built, chosen, strict=True)]
    sizes = archive.write(destination, [*tests, *((each, {}) for each in skipped)])

    output, size = Path(args.output), destination.path.stat().st_size
    print(f"Packed {len(built)} test targets into {output} ({size / 2**20:.1f} MiB).")
    if skipped:
        print(f"Bazel skipped {len(skipped)} more, which the bundle will show as SKIPPED.{advice}")
    if left_out := sorted({name for each in chosen for name in each.left_out}):
        print(f"The other machine must have its own: {', '.join(left_out)}.")
    if size > _LARGE_BYTES:
        for path in sorted(sizes, key=lambda path: -sizes[path])[:3]:
            print(f"  {sizes[path] / 2**20:.1f} MiB of it is {path}")
    print(f"Run it with: python {shlex.quote(output.name)}")
    return 0


def _flags(args: argparse.Namespace) -> list[str]:
    for flag in args.bazel_flag:
        if (name := flag.partition("=")[0]) in _RUN_TIME_FLAGS:
            raise UsageError(f"a bundle stores no {name}: give it to the bundle when you run it.")
        if name in _UNSUPPORTED_FLAGS:
            raise UsageError(f"a bundle does not support {name}.")
    tags = [] if args.test_tag_filters is None else [f"--test_tag_filters={args.test_tag_filters}"]
    return [*(f"--config={name.strip()}" for name in args.config), *tags, *args.bazel_flag]
