"""Runs the benchmarks and prints ratios: `tools/python -m testing.benchmarks [NAME...]`.

A benchmark is a module NAME_benchmark.py in this folder, whose `run()` yields `timing.Result`s.
"""

import argparse
import importlib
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="testing.benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; by default all")
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"no benchmark {', '.join(sorted(unknown))}: choose from {', '.join(NAMES)}")
    for name in names:
        table = Table("work", "devtest", "peer", "ratio", "goal", title=name)
        for result in importlib.import_module(f"testing.benchmarks.{name}_benchmark").run():
            table.add_row(*row(result))
        Console(width=140).print(table)


main()
