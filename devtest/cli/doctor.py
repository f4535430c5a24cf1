"""`devtest doctor`: this machine's facts, or a stored profile's."""

import argparse
from pathlib import Path

from devtest.hardware import profile, registry, requirement
from devtest.hardware.amounts import EXAMPLES
from devtest.hardware.profile import Profile
from devtest.hardware.requirement import Requirement, Term

_COMMON = ["gpu", "gpus>=2", "sm>=80", "sm>=90", "gpu_memory>=16GB", "cuda>=12.4", "cudnn>=7000", "cudnn>=9.1"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("requirements", nargs="*", metavar="REQUIREMENT", help="check these; exit 1 if one is not met")
    parser.add_argument("--json", action="store_true", help="print the hardware profile, for DEVTEST_HARDWARE")
    parser.add_argument("--profile", type=Path, metavar="FILE", help="show a stored profile instead of this machine")


def run(args: argparse.Namespace) -> int:
    stored = profile.load(args.profile) if args.profile else None
    terms = stored.terms() if stored else registry.terms()
    asked = [requirement.parse(text, terms) for text in args.requirements]
    machine = stored or profile.of_this_machine()
    if args.json:
        print(machine.to_json())
    else:
        _show(machine, asked or _usual_requirements(terms))
    return 0 if all(each.holds_for(machine.facts.get(each.fact)) for each in asked) else 1


def _usual_requirements(terms: dict[str, Term]) -> list[Requirement]:
    bare = [name for name, term in terms.items() if term.kind not in EXAMPLES and name != "cuda"]
    with_amounts = [f"{name}{EXAMPLES[term.kind]}" for name, term in terms.items() if term.kind in EXAMPLES]
    return [requirement.parse(text, terms) for text in dict.fromkeys([*_COMMON, *bare, *with_amounts])]


def _show(machine: Profile, requirements: list[Requirement]) -> None:
    from rich.console import Console
    from rich.table import Table

    details = Table.grid(padding=(0, 2))
    for name, value in machine.details.items():
        details.add_row(name.replace("_problem", " is not usable").replace("_", " "), value)
    table = Table("requirement", "met", "found", box=None, pad_edge=False)
    for each in requirements:
        found = machine.facts.get(each.fact)
        is_met = each.holds_for(found)
        answer, style = ("yes", "green") if is_met else ("no", "")
        table.add_row(str(each), answer, registry.describe(each.fact, found), style=style)
    Console(markup=False, emoji=False, highlight=False).print(details, "", table)
