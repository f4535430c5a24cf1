"""One self-contained HTML page. The results travel in it as JSON, and its script draws a screenful at a time."""

import base64
import hashlib
import json
import re
from importlib import resources
from typing import Any

import jinja2

from devtest.cli.reporting.findings import Findings, Verdict
from devtest.cli.reporting.outputs import sections
from devtest.cli.reporting.results import PICTURE, RANK, Status

_LONGEST_TEXT = 20_000
# In characters, for all failures together, so that a run in which everything failed still opens.
_DETAILS_BUDGET = 10_000_000
_PICTURES_BUDGET = 20_000_000
_LEFT_OUT = "The page has no room for more: see the report's JSON."
_PNG = re.compile(r"data:image/png;base64,[A-Za-z0-9+/=]+")
# They make one script, in which each may use those before it.
_SCRIPTS = ("elements", "address", "results", "cases", "matrix", "main")


def render(found: Findings, verdict: Verdict) -> str:
    template, style = _read("page.html.jinja"), _read("page.css")
    script = "\n".join(_read(f"scripts/{name}.js") for name in _SCRIPTS)
    # With no "<" left, no text can end its element or open a comment.
    data = json.dumps(_data(found), separators=(",", ":")).replace("<", "\\u003c")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    return environment.from_string(template).render(
        headline=sections.headline(found, verdict),
        totals=sections.totals(found),
        tone=sections.tone(found, verdict),
        policy=f"default-src 'none'; img-src data:; script-src '{_digest(script)}'; style-src '{_digest(style)}'",
        script=script,
        style=style,
        data=data,
    )


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


class _Table(dict[str, int]):
    """Gives each distinct text the next number."""

    def __missing__(self, text: str) -> int:
        self[text] = number = len(self)
        return number


def _data(found: Findings) -> dict[str, Any]:
    """A result is a row of numbers, most of them places in `texts`. results.js unpacks them in the same order."""
    texts, images = _Table(), _Table()
    rows: list[list[float]] = []
    pictures: dict[int, list[int]] = {}
    room, room_for_pictures = _DETAILS_BUDGET, _PICTURES_BUDGET
    for machine in found.machines:
        for case, status, seconds, target, message, details, replay, properties in machine.results:
            if details and (details := _shortened(details)) not in texts:
                room -= len(details)
                details = details if room > 0 else _LEFT_OUT
            words = [*case, machine.name, target, _shortened(message), details, replay]
            for name, value in properties:
                if name != PICTURE or not _PNG.fullmatch(value):
                    words += (name, _shortened(value))
                elif value in images or (room_for_pictures := room_for_pictures - len(value)) > 0:
                    pictures.setdefault(len(rows), []).append(images[value])
                else:
                    words += (name, _LEFT_OUT)
            rows.append([RANK[status], seconds, *map(texts.__getitem__, words)])
    lists = (sections.untested, sections.recorded, sections.overview, sections.background)
    return {
        "statuses": list(Status),
        "texts": list(texts),
        "results": rows,
        "images": list(images),
        "pictures": pictures,
        "machines": [each.name for each in found.machines],
        "nowhere": [each[:2] for each in found.tests_nowhere],
        "trouble": [_list(each) for each in sections.trouble(found)],
        "lists": [_list(each) for make in lists for each in make(found)],
    }


def _list(section: sections.Section) -> dict[str, Any]:
    return vars(section) | {"rows": [list(map(_shortened, row)) for row in section.rows]}


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    half = _LONGEST_TEXT // 2
    return f"{text[:half]}\n... {len(text) - _LONGEST_TEXT:,} characters left out ...\n{text[-half:]}"
