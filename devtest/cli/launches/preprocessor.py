"""A source file as the preprocessor sees it: logical lines, directives, and the paths through its conditionals."""

import bisect
import codecs
import functools
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from devtest.cli.launches import lexer

OPENING = ("if", "ifdef", "ifndef")
ALTERNATIVE = ("elif", "elifdef", "elifndef", "else")
_AFTER_HASH = re.compile(rb"#[ \t]*([A-Za-z]*).*")
# Only ASCII matters to C++'s syntax, so any encoding that extends it can be read without knowing which it is.
_TO_ASCII = bytes(32 if byte in (0, 11, 12) else byte if byte < 128 else ord("_") for byte in range(256))


def to_bytes(data: bytes) -> bytes:
    """Without a byte order mark, and in an encoding that extends ASCII."""
    encoding = json.detect_encoding(data)  # Its rule holds for any text that starts with ASCII.
    return (
        data.removeprefix(codecs.BOM_UTF8)
        if encoding.startswith("utf-8")
        else data.decode(encoding, "replace").encode()
    )


def may_launch(data: bytes) -> bool:
    """A quick look that spares most files the parser."""
    squeezed = data.translate(None, b" \t\r\n\v\f\\\0")
    return b"<<<" in squeezed or b"<</" in squeezed


class Position(NamedTuple):
    """A place between two tokens."""

    offset: int
    """Where a line or a statement starts."""
    tokens_read: int = 0


class UndecidedError(Exception):
    """A walk has reached a conditional for which it has no choice."""

    def __init__(self, branches: list[Position]) -> None:
        self.branches = branches


class Source:
    def __init__(self, data: bytes) -> None:
        self.physical_lines = data.splitlines()
        pieces = [
            line.rstrip(b" \t")[:-1] if line.rstrip(b" \t").endswith(b"\\") else line + b"\n"
            for line in self.physical_lines
        ]
        self._physical_starts = [0, *itertools.accumulate(map(len, pieces))]
        joined = b"".join(pieces).translate(_TO_ASCII) + b"\n"
        code = bytearray(joined)
        self.comments: dict[int, bytes] = {}
        """By the number of the line where each starts."""
        for start, end in lexer.comments_and_literals(joined):
            is_comment = joined[start] == ord("/")
            code[start:end] = (b"" if is_comment else b" 0").ljust(end - start)
            if is_comment:
                number = self.line_number(start)
                self.comments[number] = self.comments.get(number, b"") + joined[start:end]
        self.code = bytes(code)
        """With continued lines joined, and comments and literals blanked."""
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self.code.split(b"\n"))]
        self._line_count = len(self._starts) - 1
        self._directives = {self._index(start): name for name, start, _ in self.directives()}
        self._conditionals = self._match_conditionals()
        self._tokens = functools.cache(lexer.tokens)

    def directives(self) -> Iterator[tuple[str, int, int]]:
        """The name, start and end of each."""
        for match in _AFTER_HASH.finditer(self.code):
            start = self.code.rfind(b"\n", 0, match.start()) + 1
            if not self.code[start : match.start()].strip():
                yield match[1].decode(), start, match.end()

    def line_number(self, offset: int) -> int:
        return bisect.bisect_right(self._physical_starts, offset)

    def launch_offsets(self) -> Iterator[int]:
        """Where each `<<<` is. nvcc also takes `<< <`, which some formatters write."""
        at = self.code.find(b"<<")
        while at >= 0:
            third = at + 2
            while self.code[third : third + 1].isspace():
                third += 1
            is_triple = self.code[third : third + 1] == b"<"
            if is_triple and next(self.before(at), "") != "operator":
                yield at
            at = self.code.find(b"<<", third + is_triple)

    def is_in_directive(self, offset: int) -> bool:
        return self._index(offset) in self._directives

    def before(self, offset: int) -> Iterator[str]:
        """The tokens before an offset, nearest first, through the last branch of each conditional."""
        index = self._index(offset)
        yield from self._backwards(self._starts[index], offset)
        if self.is_in_directive(offset):
            return
        while (index := index - 1) >= 0:
            directive = self._directives.get(index)
            if directive is None:
                yield from self._backwards(self._starts[index], self._starts[index + 1] - 1)
            elif directive in ALTERNATIVE:
                index = self._conditionals[index][0]

    def after(self, start: Position, choices: Sequence[int]) -> Iterator[tuple[str, Position]]:
        """The tokens from there on, each with the position after it. `choices` picks a branch of each conditional."""
        offset, tokens_read = start
        index, remaining = self._index(offset), iter(choices)
        while index < self._line_count:
            directive = self._directives.get(index)
            if directive is None or offset > self._starts[index]:
                yield from self._forwards(Position(offset, tokens_read), self._starts[index + 1] - 1)
                if directive is not None:
                    return  # A macro ends with its line.
            elif directive in ALTERNATIVE:
                index = self._conditionals[index][-1]
            elif directive in OPENING:
                branches = self._conditionals[index]
                # With no #else, going straight to the #endif is one more way.
                if self._directives[branches[-2]] == "else":
                    branches = branches[:-1]
                if (choice := next(remaining, None)) is None:
                    raise UndecidedError([Position(self._starts[each + 1]) for each in branches])
                index = branches[choice]
            elif directive == "error":
                yield "#error", Position(self._starts[index + 1])
            index += 1
            offset, tokens_read = self._starts[index], 0

    def _index(self, offset: int) -> int:
        return bisect.bisect_right(self._starts, offset) - 1

    def _forwards(self, position: Position, end: int) -> Iterator[tuple[str, Position]]:
        """A statement at a time, since a macro's line may hold thousands."""
        start, tokens_read = position
        while start < end:
            stop = self.code.find(b";", start, end) + 1 or end
            tokens = self._tokens(self.code[start:stop].strip())
            for index in range(tokens_read, len(tokens)):
                yield tokens[index], Position(start, index + 1)
            start, tokens_read = stop, 0

    def _backwards(self, start: int, end: int) -> Iterator[str]:
        while start < end:
            stop = self.code.rfind(b";", start, end - 1) + 1 or start
            yield from reversed(self._tokens(self.code[stop:end].strip()))
            end = stop

    def _match_conditionals(self) -> dict[int, list[int]]:
        """For each #if, #elif and #else: the lines of its conditional's branches, then that of the #endif."""
        matched: dict[int, list[int]] = {}
        unclosed: list[list[int]] = []
        for index, directive in self._directives.items():
            if directive in OPENING or (directive in ALTERNATIVE and not unclosed):
                unclosed.append([])
            if directive in OPENING or directive in ALTERNATIVE:
                unclosed[-1].append(index)
                matched[index] = unclosed[-1]
            elif directive == "endif" and unclosed:
                unclosed.pop().append(index)
        for lines in unclosed:
            lines.append(self._line_count - 1)
        return matched
