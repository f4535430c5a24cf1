"""Tokens, from tree-sitter's CUDA grammar.

It is asked about one comment, literal or line at a time. Given a whole file it takes a macro's body for plain text,
and after a construct that it does not know, it may take code for a comment.
"""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import tree_sitter

_OPENERS = (b"//", b"/*", b'"', b"'")
_RAW_PREFIXES = (b"R", b"LR", b"uR", b"UR", b"u8R")
_WORD_BYTES = frozenset(b"_0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ")
_DIGITS = frozenset(b"0123456789abcdefABCDEF")
_SEPARATORS = frozenset(b"()[]{};, \t")
_FIRST_WINDOW = 32
# The grammar refuses some escapes that compilers take, and then looks for comments inside the literal.
_PLAIN_ESCAPES = bytes.maketrans(b"xuU/", b"nnnn")


@functools.cache
def _parser() -> "tree_sitter.Parser":
    import tree_sitter
    import tree_sitter_cuda

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_cuda.language()))


def _leaves(code: bytes) -> Iterator["tree_sitter.Node"]:
    pending = [_parser().parse(code).root_node]
    while pending:
        node = pending.pop()
        if node.child_count:
            pending += reversed(node.children)
        elif node.end_byte > node.start_byte:  # The parser makes up empty ones to recover.
            yield node


def tokens(line: bytes) -> list[str]:
    """Those of a line that has no comment or literal. Each bracket, comma and semicolon is one."""
    line = line.replace(b"#", b" ")  # The grammar would take the rest of the line for a directive's text.
    found = []
    for leaf in _leaves(line):
        text = line[leaf.start_byte : leaf.end_byte]
        if len(text) == 1 or _SEPARATORS.isdisjoint(text):
            found.append(text.decode())
        else:  # Such as `[[` or the `()` of an operator's name.
            found += tokens(text[:1]) + tokens(text[1:])
    return found


def comments_and_literals(code: bytes) -> Iterator[tuple[int, int]]:
    """The start and end of each, in code whose continued lines are joined. What is never closed stays code."""
    upcoming = {opener: code.find(opener) for opener in _OPENERS}
    while upcoming := {opener: at for opener, at in upcoming.items() if at >= 0}:
        opener = min(upcoming, key=upcoming.__getitem__)
        start = upcoming[opener]
        if end := _end_of(opener, code, start):
            yield start, end
        elif opener == b"/*":
            del upcoming[opener]  # No later one is closed either.
        resume = end or start + 1
        upcoming = {each: at if at >= resume else code.find(each, resume) for each, at in upcoming.items()}


def _end_of(opener: bytes, code: bytes, start: int) -> int | None:
    if opener.startswith(b"/"):
        closer = code.find(b"*/" if opener == b"/*" else b"\n", start + 2)
        return _first_end(code[start : closer + 2], start, "comment") if closer >= 0 else None
    word = _word_before(code, start)
    if opener == b"'" and word[:1].isdigit():
        return None  # As in 1'000.
    if opener == b'"' and word in _RAW_PREFIXES:
        ending = b")" + code[start + 1 : start + 18].partition(b"(")[0] + b'"'
        at = code.find(ending, start)
        return _first_end(b"R" + code[start : at + len(ending)], start - 1, '"') if at >= 0 else None
    line_end, size = code.index(b"\n", start), _FIRST_WINDOW
    while True:
        fragment = code[start : min(start + size, line_end)].translate(_PLAIN_ESCAPES)
        if (end := _first_end(fragment, start, opener.decode())) or start + size >= line_end:
            return end
        size *= 4


def _first_end(fragment: bytes, offset: int, kind: str) -> int | None:
    """The end of the first token of this kind, other than the quote that opens the fragment."""
    ends = (leaf.end_byte for leaf in _leaves(fragment) if leaf.type == kind and leaf.end_byte > 1)
    return next((offset + end for end in ends), None)


def _word_before(code: bytes, end: int) -> bytes:
    """A name, or a number with its earlier separators."""
    start = end
    while start and (code[start - 1] in _WORD_BYTES or _is_within_a_number(code, start - 1)):
        start -= 1
    return code[start:end]


def _is_within_a_number(code: bytes, at: int) -> bool:
    return code[at] in b"'." and at > 0 and _DIGITS.issuperset((code[at - 1], code[at + 1]))
