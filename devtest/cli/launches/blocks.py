"""Which braces enclose each place in a source file."""

import bisect
import re
from dataclasses import dataclass

from devtest.cli.launches.preprocessor import ALTERNATIVE, OPENING, Source

_BRACE = re.compile(rb"[{}]")


@dataclass(frozen=True, eq=False)
class Block:
    offset: int
    """That of its opening brace."""
    outer: "Block | None"


class Blocks:
    """Each branch of an #if starts in the block that the #if is in. A macro starts in none."""

    def __init__(self, source: Source) -> None:
        self._code = source.code
        self._offsets: list[int] = []
        self._innermost: list[Block | None] = []
        around_conditionals: list[Block | None] = []
        block, scanned = None, 0
        for name, start, end in source.directives():
            block = self._scan(scanned, start, block)
            self._scan(start, end, None)
            scanned = end
            if name in OPENING:
                around_conditionals.append(block)
            elif name in ALTERNATIVE and around_conditionals:
                block = around_conditionals[-1]
            elif name == "endif" and around_conditionals:
                around_conditionals.pop()
        self._scan(scanned, len(source.code), block)

    def around(self, offset: int) -> Block | None:
        return self._innermost[bisect.bisect_right(self._offsets, offset) - 1]

    def _scan(self, start: int, end: int, block: Block | None) -> Block | None:
        self._offsets.append(start)
        self._innermost.append(block)
        for brace in _BRACE.finditer(self._code, start, end):
            block = Block(brace.start(), block) if brace[0] == b"{" else block and block.outer
            self._offsets.append(brace.end())
            self._innermost.append(block)
        return block
