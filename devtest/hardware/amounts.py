"""The amounts that requirements compare, each put on one integer scale.

tools/private/hardware/amounts.bzl is the same in Starlark; testing/unit/hardware/requirement_cases.bzl tests both.
"""

from collections.abc import Callable
from dataclasses import dataclass

from devtest.settings import UsageError

_UNITS = {"GiB": 2**30, "MiB": 2**20, "GB": 10**9, "MB": 10**6}


@dataclass(frozen=True)
class Amount:
    text: str
    """The spelling that tags use."""
    value: int
    step: int = 1
    """How many values `==` takes in: version 12 is every 12.x."""


def _numbers(text: str, most: int, example: str) -> list[int]:
    parts = text.split(".")
    if len(parts) > most or not all(part.isascii() and part.isdigit() for part in parts):
        raise UsageError(f"{text!r} is not an amount such as {example}")
    return [int(part) for part in parts]


def _count(text: str) -> Amount:
    (count,) = _numbers(text, 1, "2")
    return Amount(str(count), count)


def _capability(text: str) -> Amount:
    numbers = _numbers(text, 2, "80")
    value = numbers[0] if len(numbers) == 1 else numbers[0] * 10 + numbers[1]
    if value < 20 or max(numbers[1:], default=0) > 9:
        raise UsageError(f"no GPU has compute capability {text}: write 8.0 as 80, and 12.0 as 120")
    return Amount(str(value), value)


def _bytes(text: str) -> Amount:
    for unit, size in _UNITS.items():
        if text.endswith(unit.lower()):
            number = text[: -len(unit)]
            _numbers(number, 2, "16GB")
            whole, _, fraction = number.partition(".")
            return Amount(number + unit, int(whole + fraction) * size // 10 ** len(fraction))
    raise UsageError(f"{text!r} needs a unit, as in 16GB: one of {', '.join(_UNITS)}")


def _version(text: str) -> Amount:
    numbers = _numbers(text, 3, "12.4")
    if max(numbers[1:], default=0) > 999:
        raise UsageError(f"{text!r} is not a version such as 12.4")
    major, minor, patch = [*numbers, 0, 0][:3]
    return Amount(".".join(map(str, numbers)), (major * 1000 + minor) * 1000 + patch, 1000 ** (3 - len(numbers)))


def _cuda_version(text: str) -> Amount:
    amount = _version(text)
    if (major := amount.value // 10**6) >= 100:
        raise UsageError(f"no release has the major version {major}: write it with a dot, as in 12.4")
    return amount


def _cudnn_version(text: str) -> Amount:
    """A dotted version, or cuDNN's integer: major * 1000 + ... up to 8, and major * 10000 + ... from 9."""
    number = _numbers(text, 3, "9.1 or 7000")[0]
    if "." in text or number < 100:
        return _cuda_version(text)
    major, rest = divmod(number, 1000 if number < 90000 else 10000)
    dotted = f"{major}.{rest // 100}"
    if major == 0 or (major > 8 and number < 90000):
        raise UsageError(
            f"no cuDNN release has the number {number}: write it with a dot, as in {dotted if major else 9.1}"
        )
    return Amount(str(number), _version(f"{dotted}.{rest % 100}").value)


PARSERS: dict[str, Callable[[str], Amount]] = {
    "count": _count,
    "bytes": _bytes,
    "version": _version,
    "capability": _capability,
    "cuda_version": _cuda_version,
    "cudnn_version": _cudnn_version,
}
"""By kind of fact. Each takes lower case with no spaces. A "flag" has no amount."""

EXAMPLES = {"count": ">=2", "bytes": ">=16GB", "capability": ">=80"}
"""The kinds that mean nothing without an amount."""
