"""The summary on the terminal. What matters most comes last, next to the prompt."""

import dataclasses
from collections.abc import Sequence
from typing import TextIO

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from devtest.cli.reporting import sections
from devtest.cli.reporting.findings import Findings, Placed, Verdict
from devtest.cli.reporting.sections import Section

_STYLES = {"bad": "bold red", "caution": "bold yellow", "plain": "bold"}
_LONGEST_TEXT = 500
_BACKGROUND_ROWS = 5
# A log has no width, and there a name that is folded cannot be searched for.
_LOG_WIDTH = 1000


def show(found: Findings, verdict: Verdict, limit: int | None, stream: TextIO) -> None:
    """`limit` is the most rows of each list."""
    width = None if stream.isatty() else _LOG_WIDTH
    console = Console(file=stream, width=width, markup=False, emoji=False, highlight=False)
    for section in sections.background(found):
        few = limit and min(limit, _BACKGROUND_ROWS)
        is_ranking = "seconds" in section.columns
        _show_section(console, dataclasses.replace(section, rows=section.rows[:few]) if is_ranking else section, few)
    for section in [*sections.overview(found), *sections.untested(found), *sections.trouble(found)]:
        _show_section(console, section, limit)
    has_several = len(found.machines) > 1
    _show_failures(console, "Flaky cases", "caution", found.flaky, limit, has_several)
    _show_failures(console, "Failures", "bad", found.failures, limit, has_several)
    console.print(sections.totals(found), soft_wrap=True)
    style = "bold red" if verdict.exit_code else "bold green"
    console.print(sections.headline(found, verdict), style=style, soft_wrap=True)


def _show_section(console: Console, section: Section, limit: int | None) -> None:
    count = f" ({len(section.rows):,})" * (section.tone != "plain")
    console.print(section.title + count, style=_STYLES[section.tone])
    table = Table(box=None, pad_edge=False, header_style="dim", show_header=len(section.columns) > 1)
    for name in section.columns:
        table.add_column(name, overflow="fold", justify="right" if name == "seconds" else "left")
    for row in section.rows[:limit]:
        table.add_row(*(_printable(console, text, _LONGEST_TEXT) for text in row))
    with console.capture() as drawn:
        console.print(Padding.indent(table, 2))
    # Rich fills each row with spaces up to the longest.
    console.file.writelines(f"{line.rstrip()}\n" for line in drawn.get().splitlines())
    _end_list(console, len(section.rows), limit)


def _show_failures(
    console: Console, title: str, tone: str, failures: Sequence[Placed], limit: int | None, has_several: bool
) -> None:
    if not failures:
        return
    console.print(f"{title} ({len(failures):,})", style=_STYLES[tone])
    for machine, result in failures[:limit]:
        name = result.case.name
        place = ", ".join(filter(None, (result.target or result.case.file, machine * has_several)))
        heading = f"{name} ({place})" if place and place != name else name
        message = f"{result.status}: {result.message}"
        lines = [
            f"  {_printable(console, heading, _LONGEST_TEXT)}",
            f"    {_printable(console, message, _LONGEST_TEXT)}",
        ]
        lines += [f"    Replay: {_printable(console, result.replay)}"] * bool(result.replay)
        # Not wrapped, so that a command can be copied.
        console.print("\n".join(lines), soft_wrap=True)
    _end_list(console, len(failures), limit)


def _end_list(console: Console, count: int, limit: int | None) -> None:
    if limit and count > limit:
        console.print(f"  ... and {count - limit:,} more: see --all, --html or --json", style="dim")
    console.print()


def _printable(console: Console, text: str, longest: int | None = None) -> str:
    """With escape sequences and line ends spelt out, so that a test's text cannot drive the terminal."""
    if longest and len(text) > longest:
        text = text[:longest] + "..."
    if not text.isprintable():
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return text.encode(console.encoding, "backslashreplace").decode(console.encoding)
