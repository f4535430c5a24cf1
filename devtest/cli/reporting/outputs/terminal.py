"""The summary on the terminal. What matters most comes last, next to the prompt."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.console import Console
from rich.segment import Segment, Segments
from rich.table import Table

from devtest.cli.reporting.findings import Findings, Placed, Verdict
from devtest.cli.reporting.outputs import sections
from devtest.cli.reporting.outputs.sections import Section

_STYLES = {"bad": "bold red", "caution": "bold yellow", "good": "bold green", "plain": "bold"}
_LONGEST_TEXT = 500
_BACKGROUND_ROWS = 5
_INDENT = "  "
# Laying out a table takes too long for --all on a large run.
_MOST_TABLE_ROWS = 500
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
    for section in [
        *sections.overview(found),
        *sections.recorded(found, with_methods=False),
        *sections.untested(found),
        *sections.trouble(found),
    ]:
        _show_section(console, section, limit)
    has_several = len(found.machines) > 1
    _show_failures(console, "Flaky cases", "caution", found.flaky, limit, has_several)
    _show_failures(console, "Failures", "bad", found.failures, limit, has_several)
    console.print(sections.totals(found), soft_wrap=True)
    console.print(sections.headline(found, verdict), style=_STYLES[sections.tone(found, verdict)], soft_wrap=True)


def _show_section(console: Console, section: Section, limit: int | None) -> None:
    count = "" if section.tone == "plain" else f" ({len(section.rows):,})"
    console.print(section.title + count, style=_STYLES[section.tone])
    rows = [[_printable(console, text, _LONGEST_TEXT) for text in row] for row in section.rows[:limit]]
    is_table = len(rows) <= _MOST_TABLE_ROWS
    _print_lines(console, _table(console, section.columns, rows) if is_table else map("  ".join, rows))
    _end_list(console, len(section.rows), limit)


def _table(console: Console, columns: Sequence[str], rows: list[list[str]]) -> list[str]:
    table = Table(box=None, pad_edge=False, header_style="dim", show_header=len(columns) > 1)
    for name in columns:
        table.add_column(name, overflow="fold", justify="right" if name == "seconds" else "left")
    for row in rows:
        table.add_row(*row)
    with console.capture() as drawn:
        console.print(table, width=console.width - len(_INDENT))
    return drawn.get().splitlines()


def _show_failures(
    console: Console, title: str, tone: str, failures: Sequence[Placed], limit: int | None, has_several: bool
) -> None:
    if not failures:
        return
    console.print(f"{title} ({len(failures):,})", style=_STYLES[tone])
    lines = []
    for machine, result in failures[:limit]:
        name, home = result.case.name, result.target or result.case.file
        place = ", ".join(filter(None, (home if home != name else "", machine if has_several else "")))
        lines.append(_printable(console, f"{name} ({place})" if place else name, _LONGEST_TEXT))
        lines.append(_INDENT + _printable(console, f"{result.status}: {result.message}", _LONGEST_TEXT))
        if result.replay:
            lines.append(f"{_INDENT}Replay: {_printable(console, result.replay)}")
    _print_lines(console, lines)
    _end_list(console, len(failures), limit)


def _print_lines(console: Console, lines: Iterable[str]) -> None:
    """Indented, and not wrapped, so that a command can be copied."""
    console.print(Segments([Segment("".join(f"{_INDENT}{line.rstrip()}\n" for line in lines))]), crop=False)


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
