"""`python gpu-day.pyz [STAGE...]`: all that needs a GPU, in eight minutes on 16 cores, summed up in one table.

It is the __main__.py of the file that `tools/gpu-day` packs, beside a bundle that each stage runs with its own flags.
A new `gpu` target joins by itself, and a benchmark by having a `run_on_gpu`. The tag `sanitize` adds the sanitizers.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from rich import box
from rich.console import Console
from rich.table import Table

BUNDLE, COMMIT = "devtest/tests.pyz", "commit.txt"


class Stage(NamedTuple):
    ends_by: float
    """Seconds after the start. What is still running then is stopped. A stage that ends early leaves the next more."""
    runs: Mapping[str, Sequence[str]]
    """The bundle's flags for each of its runs, by name. They run side by side."""


SHARED_GPU = ["--test_env=DEVTEST_GPU_SLOTS=12", "--test_env=OMP_NUM_THREADS=2", "--test_timeout=3600"]
TESTS = [*SHARED_GPU, "--test_tag_filters=-benchmark"]
SANITIZED = [*SHARED_GPU, "--test_tag_filters=sanitize", "--jobs=3"]
TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")
STAGES = {
    "tests": Stage(120, {"tests": TESTS}),
    "sanitizers": Stage(200, {tool: [*SANITIZED, f"--test_env=DEVTEST_SANITIZER={tool}"] for tool in TOOLS}),
    "slow": Stage(335, {"slow": [*TESTS, "--test_env=DEVTEST_SLOW=1", "--test_sharding_strategy=forced=4"]}),
    "benchmarks": Stage(470, {"benchmarks": ["--test_tag_filters=benchmark"]}),
}
TARGETS_FAILED, INTERRUPTED = 3, 8
BEST_TO_WORST = ("SKIPPED", "PASSED", "INCOMPLETE", "TIMEOUT", "FAILED")


class Row(NamedTuple):
    run: str
    what: str
    result: str
    details: str


def run_stage(bundle: str, stage: Stage, folder: Path, deadline: float) -> dict[str, int]:
    """Each run's exit code."""
    running = {}
    for name, flags in stage.runs.items():
        with (folder / f"{name}.log").open("w") as log:
            command = [sys.executable, bundle, f"--output={folder / name}", *flags]
            running[name] = subprocess.Popen(command, stdout=log, stderr=log)
    while time.monotonic() < deadline and any(each.poll() is None for each in running.values()):
        time.sleep(0.1)
    for process in running.values():
        process.send_signal(signal.SIGTERM)
    return {name: process.wait() for name, process in running.items()}


def rows_of(logs: Path, exit_code: int) -> Iterator[Row]:
    """One for each target or benchmark's measurement, and one for a run that went wrong as a whole."""
    file = logs / "bundle-events.json"
    statuses: dict[str, list[str]] = {}
    for event in map(json.loads, file.read_text().splitlines() if file.exists() else []):
        if "aborted" in event:
            yield Row(logs.name, event["id"]["targetCompleted"]["label"], "SKIPPED", event["aborted"]["description"])
        elif "testResult" in event:
            statuses.setdefault(event["id"]["testResult"]["label"], []).append(event["testResult"]["status"])
    for label, found in sorted(statuses.items()):
        folder, status = logs / label.lstrip("/").replace(":", "/"), max(found, key=BEST_TO_WORST.index)
        measured = measurements_in(folder)
        yield from (Row(logs.name, *each) for each in measured or ())
        if measured is None or status != "PASSED":
            yield Row(logs.name, label, status, cases_in(folder))
    if exit_code not in (0, TARGETS_FAILED, INTERRUPTED) or not statuses:
        yield Row(logs.name, "", "FAILED", logs.with_suffix(".log").read_text().strip().rpartition("\n")[2])


def measurements_in(folder: Path) -> list[list[str]] | None:
    """What testing/benchmarks wrote for a target, or None if it is no benchmark."""
    for path in folder.glob("test.outputs/outputs.zip"):
        with zipfile.ZipFile(path) as outputs:
            if "measurements.jsonl" in outputs.namelist():
                return [json.loads(line) for line in outputs.read("measurements.jsonl").splitlines()]
    return None


def cases_in(folder: Path) -> str:
    cases = [case for xml in folder.rglob("test.xml") for case in ElementTree.parse(xml).iter("testcase")]
    counts = Counter(
        next((each.tag for each in case if each.tag in ("failure", "error", "skipped")), "passed") for case in cases
    )
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())


def machine_in(folder: Path) -> str:
    profiles = [json.loads(file.read_text()) for file in sorted(folder.glob("*/bundle-hardware.json"))]
    return ", ".join(f"{key} {value}" for key, value in profiles[0]["details"].items()) if profiles else ""


def show(rows: Sequence[Row], heading: str, file: Path) -> None:
    table = Table(*Row._fields, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row)
    console = Console(width=250, markup=False, emoji=False, highlight=False, record=True)
    console.print(heading, table)
    console.save_text(str(file))


def main(packed: zipfile.ZipFile, arguments: Sequence[str], stages: Mapping[str, Stage] = STAGES) -> int:
    parser = argparse.ArgumentParser("python gpu-day.pyz", description="Runs all of devtest that needs a GPU.")
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"any of {', '.join(stages)}; by default all")
    parser.add_argument("-o", "--output", type=Path, default=Path(time.strftime("gpu-day-%Y%m%d-%H%M%S")))
    parser.add_argument("--no-time-limit", action="store_true", help="let every stage run to its end")
    args = parser.parse_args(arguments)
    if unknown := set(args.stages) - set(stages):
        parser.error(f"no stage {', '.join(sorted(unknown))}: choose from {', '.join(stages)}")
    if args.output.exists() and any(args.output.iterdir()):
        parser.error(f"{args.output} is not empty: give -o a new folder")
    args.output.mkdir(parents=True, exist_ok=True)

    start, rows = time.monotonic(), []
    with tempfile.TemporaryDirectory() as work:
        bundle = packed.extract(BUNDLE, work)
        for name in [name for name in stages if name in (args.stages or stages)]:
            print(f"{time.monotonic() - start:4.0f} s  {name}", flush=True)
            deadline = float("inf") if args.no_time_limit else start + stages[name].ends_by
            for run, exit_code in run_stage(bundle, stages[name], args.output, deadline).items():
                rows += rows_of(args.output / run, exit_code)
    heading = f"Commit {packed.read(COMMIT).decode()} in {time.monotonic() - start:.0f} s. {machine_in(args.output)}"
    show(rows, heading, args.output / "table.md")
    print(f"The table, logs and XML are in {args.output}")
    return 1 if any(row.result in ("INCOMPLETE", "TIMEOUT", "FAILED") for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main(zipfile.ZipFile(sys.argv[0]), sys.argv[1:]))
