"""A source file as the preprocessor sees it: logical lines, directives, and the paths through its conditionals."""

import bisect
import codecs
import functools
import itertools
import json
from collections.abc import Iterator, Sequence

from devtest.cli.launches import lexer

_OPENING = ("if", "ifdef", "ifndef")
_ALTERNATIVE = ("elif", "elifdef", "elifndef", "else")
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


class UndecidedError(Exception):
    """A walk has reached a conditional for which it has no choice."""

    def __init__(self, branches: int) -> None:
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
        self._code = bytes(code)
        self._lines = self._code.split(b"\n")
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self._lines)]
        self._tokens = functools.cache(lexer.tokens)

    def line_number(self, offset: int) -> int:
        return bisect.bisect_right(self._physical_starts, offset)

    def launch_offsets(self) -> Iterator[int]:
        """Where each `<<<` is. nvcc also takes `<< <`, which some formatters write."""
        at = self._code.find(b"<<")
        while at >= 0:
            third = at + 2
            while self._code[third : third + 1].isspace():
                third += 1
            is_triple = self._code[third : third + 1] == b"<"
            if is_triple and next(self.before(at), "") != "operator":
                yield at
            at = self._code.find(b"<<", third + is_triple)

    def is_in_directive(self, offset: int) -> bool:
        return self._directive(self._index(offset)) is not None

    def before(self, offset: int) -> Iterator[str]:
        """The tokens before an offset, nearest first, through the last branch of each conditional."""
        index = self._index(offset)
        yield from self._backwards(self._starts[index], offset)
        if self.is_in_directive(offset):
            return
        unopened = 0  # Conditionals whose earlier branches are being passed over.
        for earlier in reversed(range(index)):
            directive = self._directive(earlier)
            if unopened:
                unopened += (directive == "endif") - (directive in _OPENING)
            elif directive in _ALTERNATIVE:
                unopened = 1
            elif directive is None:
                yield from self._backwards(self._starts[earlier], self._starts[earlier + 1] - 1)

    def after(self, offset: int, choices: Sequence[int]) -> Iterator[str]:
        """The tokens from an offset on, taking at each conditional the branch that the next of `choices` names."""
        index, remaining = self._index(offset), iter(choices)
        yield from self._forwards(offset, self._starts[index + 1] - 1)
        if self.is_in_directive(offset):
            return
        while (index := index + 1) < len(self._lines):
            directive = self._directive(index)
            if directive is None:
                yield from self._forwards(self._starts[index], self._starts[index + 1] - 1)
            elif directive in _ALTERNATIVE:
                index = self._rest_of_conditional(index)[-1]
            elif directive in _OPENING:
                branches = [index, *self._rest_of_conditional(index)]
                # With no #else, going straight to the #endif is one more way.
                if self._directive(branches[-2]) == "else":
                    branches.pop()
                if (choice := next(remaining, None)) is None:
                    raise UndecidedError(len(branches))
                index = branches[choice]
            elif directive == "error":
                yield "#error"

    def _index(self, offset: int) -> int:
        return bisect.bisect_right(self._starts, offset) - 1

    def _forwards(self, start: int, end: int) -> Iterator[str]:
        """A statement at a time, since a macro's line may hold thousands."""
        while start < end:
            stop = self._code.find(b";", start, end) + 1 or end
            yield from self._tokens(self._code[start:stop].strip())
            start = stop

    def _backwards(self, start: int, end: int) -> Iterator[str]:
        while start < end:
            stop = self._code.rfind(b";", start, end - 1) + 1 or start
            yield from reversed(self._tokens(self._code[stop:end].strip()))
            end = stop

    def _directive(self, index: int) -> str | None:
        line = self._lines[index].lstrip()
        if not line.startswith(b"#"):
            return None
        return bytes(itertools.takewhile(lambda byte: chr(byte).isalpha(), line[1:].lstrip())).decode()

    def _rest_of_conditional(self, start: int) -> list[int]:
        """The lines of its later branches, then that of its #endif."""
        found: list[int] = []
        depth = 0
        for index in range(start + 1, len(self._lines)):
            directive = self._directive(index)
            if not depth and directive == "endif":
                return [*found, index]
            if not depth and directive in _ALTERNATIVE:
                found.append(index)
            depth += (directive in _OPENING) - (directive == "endif")
        return [*found, len(self._lines) - 1]
