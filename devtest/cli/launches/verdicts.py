"""Every launch in a piece of code, with its verdict."""

from dataclasses import dataclass

from devtest.cli.launches import preprocessor, rule
from devtest.cli.launches.preprocessor import Source, UndecidedError
from devtest.cli.launches.rule import Names

WAIVER = "NOLINT(launch-check)"
_MOST_PATHS = 1024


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
    for offset in code.launch_offsets():
        line, problem = code.line_number(offset), _problem(code, offset, names)
        is_waived = bool(problem) and WAIVER.encode() in code.comments.get(line, b"")
        launches.append(
            Launch(file, line, _shown(code.physical_lines[line - 1]), None if is_waived else problem, is_waived)
        )
    return launches


def _problem(code: Source, offset: int, names: Names) -> str | None:
    """The first on any path through the preprocessor's conditionals."""
    if rule.is_returned(code.before(offset)):
        return "this kernel launch is in a return statement, so no error check can follow it"
    paths: list[tuple[int, ...]] = [()]
    for _ in range(_MOST_PATHS):
        if not paths:
            return None
        choices = paths.pop()
        try:
            if problem := rule.problem(code.before(offset), code.after(offset, choices), names):
                return (
                    problem
                    + " in its macro" * code.is_in_directive(offset)
                    + ", on one path through #if" * bool(choices)
                )
        except UndecidedError as fork:
            paths += [(*choices, branch) for branch in range(fork.branches)]
    return "too many #if branches lie between this kernel launch and its error check"


def _shown(line: bytes) -> str:
    text = " ".join(line.decode(errors="replace").split())
    return "".join(char if char.isprintable() else "?" for char in text[:160]) + "..." * (len(text) > 160)
