"""The requirement language: `gpu`, `sm>=80`, `cudnn>=9.1`, `not rocm`.

tools/private/hardware/requirement.bzl is the same in Starlark; testing/unit/hardware/requirement_cases.bzl tests both.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from devtest.hardware.amounts import EXAMPLES, PARSERS
from devtest.settings import UsageError, unknown

MAX_LENGTH = 100
EVERY_DEVICE = "all"

FactValue = bool | int | str | None
"""A fact as a profile holds it: a flag, an amount spelt as in a requirement, or None where it is absent."""


@dataclass(frozen=True)
class Term:
    """A word of the language."""

    kind: str
    """"flag", or a key of `amounts.PARSERS`."""
    about: str
    """The device that it binds, or EVERY_DEVICE."""


@dataclass(frozen=True)
class Requirement:
    """That a fact is present and in [low, high); or, if `negated`, that it is not."""

    text: str
    fact: str
    term: Term
    low: int = 0
    high: float = math.inf
    negated: bool = False

    def __str__(self) -> str:
        return self.text

    def binds(self, device: str) -> bool:
        return self.term.about in (device, EVERY_DEVICE)

    @property
    def device_needed(self) -> str | None:
        """The device without which this cannot be tested."""
        if self.negated or (self.fact == "gpus" and not self.low):
            return None
        if self.fact == "gpus":
            return "cuda"
        return None if self.term.about == EVERY_DEVICE else self.term.about

    def holds_for(self, found: FactValue) -> bool:
        value = scale(self.term.kind, found)
        return (value is not None and self.low <= value < self.high) != self.negated

    def implies(self, other: "Requirement") -> bool:
        if self.fact != other.fact:
            return False
        if self.negated:
            return other.negated and self.low <= other.low and other.high <= self.high
        if other.negated:
            return self.high <= other.low or other.high <= self.low
        return other.low <= self.low and self.high <= other.high


def scale(kind: str, found: FactValue) -> int | None:
    """A fact's value on its kind's integer scale, or None where it is absent."""
    if found is None or found is False:
        return None
    if kind != "flag":
        return PARSERS[kind]("".join(str(found).lower().split())).value
    if found is not True:
        raise UsageError(f"{found!r} is neither true nor false")
    return 1


def parse(text: str, terms: Mapping[str, Term]) -> Requirement:
    if not isinstance(text, str):
        raise UsageError(f"a requirement is a string such as 'sm>=80', not {text!r}.")
    if len(text) > MAX_LENGTH:
        raise UsageError(f"a requirement has at most {MAX_LENGTH} characters: {text[:20]!r}... has {len(text)}.")
    words = text.lower().split()
    negated = words[:1] == ["not"]
    body = "".join(words[1:] if negated else words)
    name_length = next((index for index, char in enumerate(body) if char in "<>=!"), len(body))
    name, comparison = body[:name_length], body[name_length:]
    if name != "gpu" and name not in terms:
        raise unknown("requirement", name, sorted([*terms, "gpu"]))
    fact, term = ("gpus", Term("count", EVERY_DEVICE)) if name == "gpu" else (name, terms[name])
    try:
        spelling, low, high = _bounds(name, "flag" if name == "gpu" else term.kind, comparison)
    except UsageError as error:
        raise UsageError(f"bad requirement {text!r}: {error}.") from None
    canonical = f"not {name}{spelling}" if negated else name + spelling
    return Requirement(canonical, fact, term, 1 if name == "gpu" else low, high, negated)


def _bounds(name: str, kind: str, comparison: str) -> tuple[str, int, float]:
    if not comparison:
        if kind in EXAMPLES:
            raise UsageError(f"{name} needs an amount, as in {name}{EXAMPLES[kind]}")
        return "", 0, math.inf
    if kind == "flag":
        raise UsageError(f"{name} takes no amount" + (", but gpus does" if name == "gpu" else ""))
    amount_text = comparison.lstrip("<>=!")
    operator = comparison[: len(comparison) - len(amount_text)]
    if operator not in (">=", "<", "=="):
        raise UsageError(f"{operator} is no operator: choose from >=, <, == and a leading 'not'")
    amount = PARSERS[kind](amount_text)
    high = {">=": math.inf, "<": amount.value, "==": amount.value + amount.step}[operator]
    return operator + amount.text, 0 if operator == "<" else amount.value, high


def gpus_needed(requirements: Iterable[Requirement]) -> int:
    return max((each.low for each in requirements if each.fact == "gpus" and not each.negated), default=0)


def needs_whole_gpus(requirements: Iterable[Requirement]) -> bool:
    """A test that asks for an amount of memory cannot share it."""
    return any(each.fact == "gpu_memory" and each.low > 0 and not each.negated for each in requirements)
