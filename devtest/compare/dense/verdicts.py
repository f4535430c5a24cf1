"""The rule's verdict on each element of two arrays. `Rule.accepts` settles what float64 arrays cannot."""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from devtest.compare.rule import Rule, excess

Array = NDArray[Any]

# float64 holds every integer below this.
EXACT_INTEGERS = 2**53
# A bound, with room to spare, on the relative error of the rule's few float64 operations.
ROUNDING = 2.0**-48
_LEAST_FLOAT = 5e-324


class Special(enum.IntEnum):
    """Mismatches that no tolerance can mend."""

    NAN_IN_ACTUAL = 1
    NAN_IN_EXPECTED = 2
    NAN_IN_BOTH = 3
    INFINITY = 4


@dataclass(frozen=True)
class Verdicts:
    """For each element.

    Attributes:
        excess: How much more atol it needs. Positive just where finite values mismatch.
        relative_excess: How much more rtol it needs.
        special: Whether it mismatches and is not finite. None if all values are finite.
    """

    excess: Array
    relative_excess: Array
    special: Array | None

    def mismatched(self) -> Array:
        return self.excess > 0 if self.special is None else (self.excess > 0) | self.special


def same_values(actual: Any, expected: Any, rule: Rule) -> Any:
    """Which elements match at any tolerance, infinities and NaNs among them. Takes arrays or tensors."""
    same = actual == expected
    if rule.equal_nan:
        same |= (actual != actual) & (expected != expected)
    return same


@np.errstate(all="ignore")
def judge(actual: Array, expected: Array, rule: Rule) -> Verdicts:
    """Judges two one-dimensional arrays of bools, integers, floats or complex numbers."""
    if rule.by_parts and "c" in (actual.dtype.kind, expected.dtype.kind):
        return _judge_parts(actual, expected, rule)
    return _judge_whole(actual, expected, rule)


def _judge_whole(actual: Array, expected: Array, rule: Rule) -> Verdicts:
    distance, magnitude = _errors(actual, expected)
    past = excess(distance, magnitude, *rule.floats)
    whole = [values.dtype.kind in "biu" for values in (actual, expected)]
    doubtful = near_the_edge(distance, magnitude, past, all(whole), rule) if any(whole) else None
    special = None
    if not np.isfinite(past).all():
        finite = np.isfinite(actual) & np.isfinite(expected)
        overflowed = finite & ~np.isfinite(past)
        doubtful = overflowed if doubtful is None else overflowed | (doubtful & finite)
        special = ~(finite | same_values(actual, expected, rule))
        past[~finite] = 0
    if doubtful is not None and doubtful.any():
        accepted = _settle(actual[doubtful], expected[doubtful], rule)
        # The ranking takes the most that rounding can have hidden, so that the advised tolerance covers it.
        most = np.abs(past[doubtful]) + distance[doubtful] * ROUNDING + _LEAST_FLOAT
        past[doubtful] = np.where(accepted, 0, np.where(np.isnan(most), np.inf, most))
    return Verdicts(past, np.divide(past, magnitude, out=magnitude), special)


def _judge_parts(actual: Array, expected: Array, rule: Rule) -> Verdicts:
    real, imag = _judge_whole(actual.real, expected.real, rule), _judge_whole(actual.imag, expected.imag, rule)
    past = np.maximum(real.excess, imag.excess)
    relative = np.fmax(real.relative_excess, imag.relative_excess)
    if real.special is None and imag.special is None:
        return Verdicts(past, relative, None)
    finite = np.isfinite(actual) & np.isfinite(expected)
    unmendable = ~finite & (real.mismatched() | imag.mismatched())
    if rule.equal_nan == "relaxed":
        unmendable &= ~same_values(actual, expected, rule)
    past[~finite] = relative[~finite] = 0
    return Verdicts(past, relative, unmendable)


def _errors(actual: Array, expected: Array) -> tuple[Array, Array]:
    """`|actual - expected|` and `|expected|` as new float64 arrays, each right to a few ulps."""
    if are_alike_integers(actual.dtype, expected.dtype):
        return integer_distance(actual, expected).astype(np.float64), np.abs(expected, dtype=np.float64)
    wide = np.complex128 if "c" in (actual.dtype.kind, expected.dtype.kind) else np.float64
    (difference, actual_rest), (reference, expected_rest) = _split(actual, wide), _split(expected, wide)
    difference -= reference
    if expected_rest is not None:
        reference += expected_rest
        actual_rest = -expected_rest if actual_rest is None else actual_rest - expected_rest
    if actual_rest is not None:
        difference += actual_rest
    if wide is np.complex128:
        return _modulus(difference), _modulus(reference)
    return np.abs(difference, out=difference), np.abs(reference, out=reference)


def are_alike_integers(actual: np.dtype[np.generic], expected: np.dtype[np.generic]) -> bool:
    return actual.kind in "iu" and actual == expected


def integer_distance(actual: Array, expected: Array, out: Array | None = None, spare: Array | None = None) -> Array:
    """Exact for integers of one dtype: what wraps around is right when it is read as unsigned."""
    distance: Array = np.maximum(actual, expected, out=out)
    distance -= np.minimum(actual, expected, out=spare)
    return distance.view(f"u{distance.itemsize}")


def _modulus(values: Array) -> Array:
    """hypot is ten times slower, so it serves only where a square could overflow or underflow."""
    modulus: Array = np.sqrt(np.square(values.real) + np.square(values.imag))
    np.hypot(values.real, values.imag, out=modulus, where=~((modulus > 1e-140) & (modulus < 1e150)))
    return modulus


def _split(values: Array, wide: type) -> tuple[Array, Array | None]:
    """A copy in `wide`, and the low bits of the integers that it cannot hold."""
    if fits_float64(values):
        return values.astype(wide), None
    rest = np.where(np.abs(values.astype(np.float64)) >= EXACT_INTEGERS, values & values.dtype.type(0x7FF), 0)
    return (values - rest).astype(wide), rest.astype(np.float64)


def fits_float64(values: Array) -> bool:
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return True
    return int(values.min()) > -EXACT_INTEGERS and int(values.max()) < EXACT_INTEGERS


def near_the_edge(distance: Any, magnitude: Any, past: Any, are_integers: bool, rule: Rule) -> Any:
    """The elements whose exact verdict rounding may have changed. Takes float64 arrays or tensors."""
    near = (abs(past) <= distance * ROUNDING) & (distance > 0)
    if are_integers and rule.floats[1] == rule.atol:
        # A small whole distance against atol alone involves no rounding, and such ties are common.
        near &= (distance >= EXACT_INTEGERS) | (magnitude != 0) if rule.rtol else distance >= EXACT_INTEGERS
    return near


def _settle(actual: Array, expected: Array, rule: Rule) -> list[bool]:
    pairs = list(zip(actual.tolist(), expected.tolist(), strict=True))
    accepted = {pair: rule.accepts(*pair) for pair in set(pairs)}
    return [accepted[pair] for pair in pairs]
