"""One self-contained HTML page. The results travel in it as JSON, and its script draws a screenful at a time."""

import base64
import hashlib
import json
from collections import defaultdict
from importlib import resources
from typing import Any

import jinja2

from devtest.cli.reporting.findings import Findings, Verdict
from devtest.cli.reporting.outputs import sections
from devtest.cli.reporting.results import RANK, Status

_LONGEST_TEXT = 20_000
# For the tracebacks of all failures together, so that a run in which everything failed still opens.
_DETAILS_BUDGET = 10_000_000
_LEFT_OUT = "The page has no room for more tracebacks: see the report's JSON, or the test's log."


def render(found: Findings, verdict: Verdict) -> str:
    template, script, style = (
        (resources.files(__package__) / f"page.{suffix}").read_text("utf-8") for suffix in ("html.jinja", "js", "css")
    )
    # With no "<" left, no text can end its element or open a comment.
    data = json.dumps(_data(found), separators=(",", ":")).replace("<", "\\u003c")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    return environment.from_string(template).render(
        headline=sections.headline(found, verdict),
        totals=sections.totals(found),
        tone=sections.tone(found, verdict),
        policy=f"default-src 'none'; script-src '{_digest(script)}'; style-src '{_digest(style)}'",
        script=script,
        style=style,
        data=data,
    )


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _data(found: Findings) -> dict[str, Any]:
    """A result is a row of numbers, most of them places in `texts`. page.js unpacks them in the same order."""
    texts: defaultdict[str, int] = defaultdict(lambda: len(texts))
    rows, room = [], _DETAILS_BUDGET
    for machine in found.machines:
        for case, status, seconds, target, message, details, replay, _ in machine.results:
            if details and (details := _shortened(details)) not in texts:
                room -= len(details)
                details = details if room > 0 else _LEFT_OUT
            words = (*case, machine.name, target, _shortened(message), details, replay)
            rows.append([RANK[status], seconds, *map(texts.__getitem__, words)])
    return {
        "statuses": list(Status),
        "texts": list(texts),
        "results": rows,
        "machines": [each.name for each in found.machines],
        "nowhere": [each[:2] for each in found.tests_nowhere],
        "overview": [vars(each) for each in (*sections.overview(found), *sections.trouble(found))],
        "untested": [vars(each) for each in sections.untested(found)],
        "background": [vars(each) for each in sections.background(found)],
    }


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    half = _LONGEST_TEXT // 2
    return f"{text[:half]}\n... {len(text) - _LONGEST_TEXT:,} characters left out ...\n{text[-half:]}"
