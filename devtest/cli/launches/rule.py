"""The rule: the statement that runs after a launch's own must check for an error, whatever happens."""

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


def problem(before: Iterator[str], tokens: Iterator[str], names: Names) -> str | None:
    """What is wrong after a launch, given the tokens before its `<<<`, nearest first, and those from there on."""
    if not _skip_launch(tokens):
        return NO_CHECK
    blocks = _blocks_are_branches(before)
    while True:
        statement = _next_statement(_leave_branches(blocks, tokens))
        if statement == ["#error"]:
            return None  # This path does not compile.
        for index, token in enumerate(statement):
            if _is_among(token, names.checks) or _is_among(token, names.getters):
                if not _CONDITIONAL.isdisjoint(statement[:index]):
                    return "the error check after this kernel launch does not always run"
                if _is_among(token, names.checks) or _is_used(statement, index, tokens):
                    return None
                return f"the result of {token} after this kernel launch is not used"
        # Waiting leaves the launch's error in place for a later check, but does not return it.
        if _WAITS.isdisjoint(statement) or statement[-1] != ";":
            return NO_CHECK


def _skip_launch(tokens: Iterator[str]) -> bool:
    """To the end of its statement, which may be that of a macro that takes the launch as an argument."""
    depth, has_left_a_call = 0, False
    for token in tokens:
        if (has_left_a_call and token not in (")", ",", ";")) or (not depth and token in ("}", "]")):
            return False
        if not depth and token == ";":
            return True
        has_left_a_call = not depth and token == ")"
        depth = max(0, depth + _DEPTH.get(token, 0))
    return False


def _blocks_are_branches(before: Iterator[str]) -> Iterator[bool]:
    """For each block around a launch, from the inside: whether what follows it runs next. Not so a loop or lambda."""
    depth = 0
    for token in before:
        depth += (token == "}") - (token == "{")
        while depth < 0:
            previous = next(before, "")
            yield previous in ("else", ";", "{", "}") or (previous == ")" and _is_condition_of_if(before))
            depth = (previous == "}") - (previous == "{")


def _is_condition_of_if(before: Iterator[str]) -> bool:
    depth = 1
    for token in before:
        if not depth and token != "constexpr":
            return token == "if"
        depth -= _DEPTH.get(token, 0)
    return False


def _leave_branches(blocks: Iterator[bool], tokens: Iterator[str]) -> Iterator[str]:
    """The tokens from the next statement to run: past the ends of branches, and past those that were not taken."""
    for token in tokens:
        if token == "else":
            _skip_statement(tokens)
        elif token != ";" and not (token == "}" and next(blocks, False)):
            return itertools.chain([token], tokens)
    return tokens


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
