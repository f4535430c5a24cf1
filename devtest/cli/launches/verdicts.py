"""Every launch in a piece of code, with its verdict."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from devtest.cli.launches import preprocessor, rule
from devtest.cli.launches.blocks import Block, Blocks
from devtest.cli.launches.preprocessor import Position, Source, UndecidedError
from devtest.cli.launches.rule import Names, Step

WAIVER = "NOLINT(launch-check)"
_MOST_PATHS = 1024
_LONGEST_LINE = 160


@dataclass(frozen=True)
class Launch:
    file: str
    line: int
    """That of its `<<<`, from 1."""
    text: str
    problem: str | None
    is_waived: bool = False

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.problem}\n    {self.text}"


def find_launches(data: bytes, file: str, names: Names) -> list[Launch]:
    data = preprocessor.to_bytes(data)
    if not preprocessor.may_launch(data):
        return []
    code, launches = Source(data), []
    if not (offsets := list(code.launch_offsets())):
        return []
    search = _Search(code, names)
    shown = functools.cache(lambda line: _shown(code.physical_lines[line - 1]))
    for offset in offsets:
        line, problem = code.line_number(offset), search.problem(offset)
        is_waived = bool(problem) and WAIVER.encode() in code.comments.get(line, b"")
        launches.append(Launch(file, line, shown(line), None if is_waived else problem, is_waived))
    return launches


class _Place(NamedTuple):
    """Where a path stands between two statements."""

    position: Position
    block: Block | None
    is_at_launch: bool = False


class _Problem(NamedTuple):
    text: str
    is_on_one_path: bool = False


_Outcome = _Place | _Problem | None
"""Of one step on one path: where it goes on, what is wrong, or None at a check."""


class _Search:
    """Follows every path from a launch to its check.

    The launches in a chain of `else if`s share most of their way, so each place is judged once.
    """

    def __init__(self, code: Source, names: Names) -> None:
        self._code, self._blocks = code, Blocks(code)
        self._pass_statement = functools.partial(rule.pass_statement, names=names)
        self._outcomes = functools.cache(self._step)
        self._judged: dict[_Place, _Problem | None] = {}

    def problem(self, offset: int) -> str | None:
        if rule.is_returned(self._code.before(offset)):
            return "this kernel launch is in a return statement, so no error check can follow it"
        if not (found := self._judge(_Place(Position(offset), self._blocks.around(offset), is_at_launch=True))):
            return None
        macro = " in its macro" if self._code.is_in_directive(offset) else ""
        return found.text + macro + (", on one path through #if" if found.is_on_one_path else "")

    def _judge(self, start: _Place) -> _Problem | None:
        """With a stack of its own, as a chain may be deeper than Python's."""
        pending = [start]
        while pending:
            outcomes = self._outcomes(pending[-1])
            if unjudged := [each for each in outcomes if isinstance(each, _Place) and each not in self._judged]:
                pending += unjudged
                continue
            ends = (self._judged[each] if isinstance(each, _Place) else each for each in outcomes)
            found = next(filter(None, ends), None)
            self._judged[pending.pop()] = _Problem(found.text, True) if found and len(outcomes) > 1 else found
        return self._judged[start]

    def _step(self, place: _Place) -> list[_Outcome]:
        """One outcome for each path through the conditionals in the next statement."""
        read = rule.pass_launch if place.is_at_launch else self._pass_statement
        outcomes: list[_Outcome] = []
        paths: list[tuple[int, ...]] = [()]
        for _ in range(_MOST_PATHS):
            choices = paths.pop()
            try:
                outcomes += self._follow(place, read, choices)
            except UndecidedError as fork:
                paths += [(*choices, branch) for branch in range(len(fork.branches))]
            if not paths:
                return outcomes
        return [*outcomes, _Problem("too many #if branches lie within one statement after this kernel launch")]

    def _follow(
        self, place: _Place, read: Callable[[Iterator[str]], Step | str], choices: Sequence[int]
    ) -> list[_Outcome]:
        position, block, _ = place

        def tokens() -> Iterator[str]:
            nonlocal position
            for token, after_it in self._code.after(place.position, choices):
                position = after_it
                yield token

        try:
            step = read(tokens())
        except UndecidedError as fork:
            if position != place.position:
                raise
            return [_Place(each, block) for each in fork.branches]
        match step:
            case Step.CHECKED:
                return [None]
            case Step.GO_ON:
                return [_Place(position, block)]
            case Step.END_OF_BLOCK:
                if block and rule.is_branch(self._code.before(block.offset)):
                    return [_Place(position, block.outer)]
                return [_Problem(rule.NO_CHECK)]
            case _:
                return [_Problem(step)]


def _shown(line: bytes) -> str:
    text = " ".join(line.decode(errors="replace").split())
    printable = "".join(char if char.isprintable() else "?" for char in text[:_LONGEST_LINE])
    return f"{printable}..." if len(text) > _LONGEST_LINE else printable
