"""Tokens, from tree-sitter's CUDA grammar.

It is asked about one literal or statement at a time. Given a whole file it takes a macro's body for plain text,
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
    """Those of a piece of one line that has no comment or literal. Each bracket, comma and semicolon is one."""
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
    """Comments and raw strings end at a fixed text; other literals have escapes, which the grammar knows."""
    if opener == b"//":
        return code.index(b"\n", start)
    if opener == b"/*":
        return _past(b"*/", code, start + 2)
    word = _word_before(code, start)
    if opener == b"'" and word[:1].isdigit():
        return None  # As in 1'000.
    if opener == b'"' and word in _RAW_PREFIXES:
        return _past(b")" + code[start + 1 : start + 18].partition(b"(")[0] + b'"', code, start)
    return _end_of_quoted(opener, code, start)


def _end_of_quoted(quote: bytes, code: bytes, start: int) -> int | None:
    """The parser is slow on what is no statement. So it sees the text up to a quote, and twice that if it must."""
    line_end = code.index(b"\n", start)
    if not (end := code.find(quote, start + 1, line_end) + 1):
        return None
    while True:
        ending = b" " + quote + b";" if code[end - 2] == ord("\\") or code[end - 1] != quote[0] else b";"
        for leaf in _leaves(code[start:end].translate(_PLAIN_ESCAPES) + ending):
            if 0 < leaf.start_byte < end - start and leaf.type == quote.decode():
                return start + leaf.end_byte
        if end == line_end:
            return None
        end = min(line_end, 2 * end - start)


def _past(text: bytes, code: bytes, start: int) -> int | None:
    at = code.find(text, start)
    return at + len(text) if at >= 0 else None


def _word_before(code: bytes, end: int) -> bytes:
    """A name, or a number with its earlier separators."""
    start = end
    while start and (code[start - 1] in _WORD_BYTES or _is_within_a_number(code, start - 1)):
        start -= 1
    return code[start:end]


def _is_within_a_number(code: bytes, at: int) -> bool:
    return code[at] in b"'." and at > 0 and _DIGITS.issuperset((code[at - 1], code[at + 1]))
