"""Says how two strings differ, in time that is linear in their length."""

import difflib
import os

# difflib takes cubic time, so it sees only so many lines, and so much of each.
_LINES, _COLUMNS = 12, 120
_LINES_BEFORE, _COLUMNS_BEFORE = 3, 60


def text_difference(actual: str, expected: str) -> str:
    """A diff of the lines around the first difference."""
    at = len(os.path.commonprefix([actual, expected]))  # noqa: RUF071
    line, column = actual.count("\n", 0, at), at - actual.rfind("\n", 0, at) - 1
    first_line = max(line - _LINES_BEFORE, 0)
    first_column = column - _COLUMNS_BEFORE if column >= _COLUMNS else 0
    left, right = (_lines(text) for text in (actual, expected))
    old, new = ([_cropped(each, first_column) for each in lines[first_line:][:_LINES]] for lines in (left, right))
    starts = (
        repr(_cropped(text[: at + _COLUMNS], max(at - 20, 0) if at > 60 else 0, 60)) for text in (actual, expected)
    )
    parts = [
        " != ".join(starts),
        f"The strings first differ in line {line + 1}, column {column + 1} (- actual, + expected):",
        *(each.rstrip("\n") for each in difflib.ndiff(old, new)),
    ]
    if max(len(left), len(right)) > first_line + _LINES:
        parts.append(f"The rest is not shown. Actual has {len(left)} lines, and expected {len(right)}.")
    return "\n".join(parts)


def _lines(text: str) -> list[str]:
    """A carriage return is spelled out, since it may be the whole difference."""
    return text.replace("\r", "\\r").split("\n")


def _cropped(text: str, start: int, length: int = _COLUMNS) -> str:
    before, after = "..." if start and text else "", "..." if len(text) > start + length else ""
    return before + text[start : start + length] + after
