"""Runs the benchmarks and prints ratios: `tools/python -m testing.benchmarks [NAME...]`.

A benchmark is a module NAME_benchmark.py in this folder, whose `run()` yields `timing.Result`s. Its rows for a GPU come
from `run_on_gpu()`.
"""

import argparse
import importlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console
from rich.markup import escape
from rich.table import Table

from testing.benchmarks.timing import Result

NAMES = sorted(path.stem.removesuffix("_benchmark") for path in Path(__file__).parent.glob("*_benchmark.py"))


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == "s" and value < 1:
        return f"{value * 1e6:.3g} µs" if value < 1e-3 else f"{value * 1e3:.3g} ms"
    return f"{value:.4g} {unit}"


def row(result: Result) -> list[str]:
    if result.peer is None:
        ratio, goal = "", amount(result.goal, result.unit)
        missed = result.goal is not None and result.ours > result.goal
    else:
        ratio, goal = f"{result.peer / result.ours:.2f}x", f"{result.goal:.3g}x" if result.goal else ""
        missed = result.goal is not None and result.peer / result.ours < result.goal
    amounts = [amount(result.ours, result.unit), amount(result.peer, result.unit)]
    return [escape(result.work), *amounts, ratio, goal + (" MISSED" if missed else "")]


def results(name: str, only_gpu: bool) -> Iterator[Result]:
    # Read, not imported: the others need what a GPU machine may lack.
    has_gpu_rows = "def run_on_gpu(" in Path(__file__).with_name(f"{name}_benchmark.py").read_text()
    if only_gpu and not has_gpu_rows:
        return
    module = importlib.import_module(f"testing.benchmarks.{name}_benchmark")
    if not only_gpu:
        yield from module.run()
    if has_gpu_rows and (only_gpu or importlib.import_module("torch").cuda.is_available()):
        yield from module.run_on_gpu()


def saved(name: str, found: Iterable[Result], folder: str) -> Iterator[Result]:
    """Writes each row as it comes, for the table of tools/gpu-day."""
    with Path(folder, "measurements.jsonl").open("a") as file:
        for result in found:
            _, ours, peer, ratio, goal = row(result)
            details = [ours, peer and f"peer {peer}", goal and f"goal {goal}"]
            line = [f"{name}: {result.work}", ratio, ", ".join(filter(None, details))]
            print(json.dumps(line), file=file, flush=True)
            yield result


def main() -> None:
    parser = argparse.ArgumentParser(prog="testing.benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; by default all")
    parser.add_argument("--gpu", action="store_true", help="only the rows that need a GPU")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"no benchmark {', '.join(sorted(unknown))}: choose from {', '.join(NAMES)}")
    for name in args.names or NAMES:
        table = Table("work", "devtest", "peer", "ratio", "goal", title=name)
        found = results(name, args.gpu)
        if folder := os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR"):
            found = saved(name, found, folder)
        for result in found:
            table.add_row(*row(result))
        if table.rows:
            Console(width=140).print(table)


if __name__ == "__main__":
    main()
