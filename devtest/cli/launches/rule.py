"""The rule: the statement that runs after a launch's own must check for an error, whatever happens."""

import enum
import fnmatch
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_CONDITIONAL = frozenset(["&&", "||", "?", "and", "or", "case", "default", "for", "sizeof", "decltype"])
_WITH_CONDITION = ("if", "switch", "while")
_WAITS = frozenset(["cudaDeviceSynchronize", "cudaStreamSynchronize"])
# NDEBUG removes an assert, and the call in it.
_DISCARDING = frozenset(["void", "ignore", "assert"])

NO_CHECK = "no error check follows this kernel launch"


@dataclass(frozen=True)
class Names:
    """Names, or patterns with `*`."""

    checks: Sequence[str] = ("*KERNEL_LAUNCH_CHECK",)
    """What reports an error by itself."""
    getters: Sequence[str] = ("cudaGetLastError", "cudaPeekAtLastError")
    """What returns the error, and so is a check only if the result is used."""


def _is_among(token: str, patterns: Sequence[str]) -> bool:
    return token.isidentifier() and any(fnmatch.fnmatchcase(token, pattern) for pattern in patterns)


def is_returned(before: Iterable[str]) -> bool:
    """Takes the tokens before a launch, nearest first."""
    return "return" in itertools.takewhile(lambda token: token not in (";", "{", "}"), before)


class Step(enum.Enum):
    """What a piece of code means for the launch before it, unless that is a problem."""

    CHECKED = enum.auto()
    GO_ON = enum.auto()
    END_OF_BLOCK = enum.auto()


def pass_launch(tokens: Iterator[str]) -> Step | str:
    """Reads from `<<<` to the end of its statement, which may be that of a macro that takes it as an argument."""
    depth, has_left_a_call = 0, False
    for token in tokens:
        if (has_left_a_call and token not in (")", ",", ";")) or (not depth and token in ("}", "]")):
            break
        if not depth and token == ";":
            return Step.GO_ON
        has_left_a_call = not depth and token == ")"
        depth = max(0, depth + _DEPTH.get(token, 0))
    return NO_CHECK


def pass_statement(tokens: Iterator[str], names: Names) -> Step | str:
    """Reads one statement after a launch's own, a branch that was not taken, or the end of a block."""
    match first := next(tokens, ""):
        case ";":
            return Step.GO_ON
        case "}":
            return Step.END_OF_BLOCK
        case "else":
            _skip_statement(tokens)
            return Step.GO_ON
    statement = _next_statement(itertools.chain([first], tokens))
    if statement == ["#error"]:
        return Step.CHECKED  # This path does not compile.
    for index, token in enumerate(statement):
        if _is_among(token, names.checks) or _is_among(token, names.getters):
            if not _CONDITIONAL.isdisjoint(statement[:index]):
                return "the error check after this kernel launch does not always run"
            if _is_among(token, names.checks) or _is_used(statement, index, tokens):
                return Step.CHECKED
            return f"the result of {token} after this kernel launch is not used"
    # Waiting leaves the launch's error in place for a later check, but does not return it.
    return NO_CHECK if _WAITS.isdisjoint(statement) or statement[-1] != ";" else Step.GO_ON


def is_branch(before: Iterator[str]) -> bool:
    """Whether what follows a block runs next, given the tokens before it, nearest first. Not so a loop or a lambda."""
    previous = next(before, "")
    return previous in ("else", ";", "{", "}") or (previous == ")" and _is_condition_of_if(before))


def _is_condition_of_if(before: Iterator[str]) -> bool:
    depth = 1
    for token in before:
        if not depth and token != "constexpr":
            return token == "if"
        depth -= _DEPTH.get(token, 0)
    return False


def _skip_statement(tokens: Iterator[str]) -> None:
    depth = 0
    for token in tokens:
        depth += _DEPTH.get(token, 0)
        if depth <= 0 and token in (";", "}"):
            return


def _next_statement(tokens: Iterator[str]) -> list[str]:
    """Or as much of it as is sure to run: not the body of an `if` or of a lambda."""
    statement: list[str] = []
    depth = 0
    for token in itertools.dropwhile(lambda token: token in (";", "{", "do", "try"), tokens):
        is_initializer = bool(statement) and statement[-1].isidentifier()
        if token == "{" and not (is_initializer and "[" not in statement):
            break
        statement.append(token)
        depth += _DEPTH.get(token, 0)
        is_condition_over = token == ")" and statement[0] in _WITH_CONDITION
        if depth < 0 or token == "#error" or (not depth and (token == ";" or is_condition_over)):
            break
    return statement


def _is_used(statement: Sequence[str], index: int, later: Iterator[str]) -> bool:
    before = list(statement[: index - (index > 0 and statement[index - 1] == "::")])
    is_called = "(" in statement[index + 1 : index + 2]
    if not is_called or set(before) <= {"("} or not _DISCARDING.isdisjoint(before):
        return False
    # A variable that is declared for it must be read. One that is declared elsewhere may be read anywhere.
    match before:
        case [first, *_] if first in (*_WITH_CONDITION, "return", "throw"):
            return True
        case [*_, kind, variable, "=" | "(" | "{"] if kind.isidentifier() and variable.isidentifier():
            return variable in _rest_of_block(later)
    return True


def _rest_of_block(tokens: Iterator[str]) -> Iterator[str]:
    depth = 0
    for token in tokens:
        depth += (token == "{") - (token == "}")
        if depth < 0:
            return
        yield token
