"""The one rule, `|actual - expected| <= atol + rtol * |expected|`, and its verdict on two numbers.

Two floats are judged in float64. Where an integer takes part, or float64 would overflow, the arithmetic is exact.
"""

import math
import sys
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal

Real = int | float | Fraction
Number = Real | complex
EqualNan = bool | Literal["relaxed"]

LARGEST_FLOAT = sys.float_info.max


def excess(distance: Any, magnitude: Any, rtol: Any, atol: Any) -> Any:
    """How far an error lies past the tolerance: zero or less passes. Takes floats, fractions, arrays and tensors."""
    # Negated, which rounds alike, so that one array holds every step.
    past = magnitude * -rtol
    past -= atol
    past += distance
    return past


@dataclass(frozen=True)
class Rule:
    """When two values match.

    Attributes:
        equal_nan: Whether NaN matches NaN. With `by_parts`, True asks for NaN in the same parts, and "relaxed" for NaN
            in any part of both.
        by_parts: Judge the real and imaginary parts each on their own, not the modulus.
    """

    rtol: Real = 0
    atol: Real = 0
    equal_nan: EqualNan = False
    by_parts: bool = False
    # The tolerances as finite floats, so that an infinite rtol times zero is no NaN.
    floats: tuple[float, float] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "floats", (float(min(self.rtol, LARGEST_FLOAT)), float(min(self.atol, LARGEST_FLOAT))))

    @property
    def is_equality(self) -> bool:
        return self.rtol == 0 and self.atol == 0

    def accepts(self, actual: Number, expected: Number) -> bool:
        if actual == expected:
            return True
        if actual != actual and expected != expected and self.equal_nan == "relaxed":
            return True
        return all(self._accepts_part(*pair) for pair in self.parts(actual, expected))

    def parts(self, actual: Number, expected: Number) -> list[tuple[Number, Number]]:
        """The pairs that are each judged on their own."""
        if self.by_parts and (isinstance(actual, complex) or isinstance(expected, complex)):
            return [(actual.real, expected.real), (actual.imag, expected.imag)]
        return [(actual, expected)]

    def _accepts_part(self, actual: Number, expected: Number) -> bool:
        if not (is_finite(actual) and is_finite(expected)):
            return actual == expected or bool(self.equal_nan and actual != actual and expected != expected)
        if isinstance(actual, float | complex) and isinstance(expected, float | complex):
            difference = actual - expected
            distance, magnitude = math.hypot(difference.real, difference.imag), math.hypot(expected.real, expected.imag)
            if math.isfinite(past := excess(distance, magnitude, *self.floats)):
                return bool(past <= 0)
        if self.atol == math.inf or (self.rtol == math.inf and expected != 0):
            return True
        rtol = 0 if self.rtol == math.inf else Fraction(self.rtol)
        return bool(excess(*exact_error(actual, expected), rtol, Fraction(self.atol)) <= 0)


def is_finite(value: Number) -> bool:
    return not isinstance(value, float | complex) or (math.isfinite(value.real) and math.isfinite(value.imag))


def error(actual: Number, expected: Number) -> tuple[Real, Real]:
    """As `exact_error`, but rounded to floats of ordinary size where it can be: they are thirty times quicker."""
    if (isinstance(actual, int) and isinstance(expected, int)) or (
        isinstance(actual, float) and isinstance(expected, float)
    ):
        distance, magnitude = abs(actual - expected), abs(expected)
        if 1e-100 < distance < 1e100 and (not magnitude or 1e-100 < magnitude < 1e100):
            return distance, magnitude
    return exact_error(actual, expected)


def exact_error(actual: Number, expected: Number) -> tuple[Fraction, Fraction]:
    """`|actual - expected|` and `|expected|` of finite numbers."""
    real = Fraction(expected.real)
    if not (actual.imag or expected.imag):
        return abs(Fraction(actual.real) - real), abs(real)
    imag = Fraction(expected.imag)
    return _modulus(Fraction(actual.real) - real, Fraction(actual.imag) - imag), _modulus(real, imag)


def _modulus(real: Fraction, imag: Fraction) -> Fraction:
    """Exact where the root is rational, and otherwise right to 128 bits."""
    if not imag:
        return abs(real)
    square = real * real + imag * imag
    return Fraction(math.isqrt(square.numerator * square.denominator << 256), square.denominator << 128)
