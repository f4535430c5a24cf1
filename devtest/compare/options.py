"""What an assertion was asked for, checked once, and the rule that follows for each pair of dtypes."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal

import torch

from devtest.compare.mismatches import Mismatches
from devtest.compare.rule import EqualNan, Real, Rule
from devtest.tensors.groups import get_all_qint_dtypes

# Those of actual and expected.
Dtypes = tuple[torch.dtype, torch.dtype]
Assertion = Literal["close", "equal", "allclose"]
_Table = Mapping[torch.dtype, tuple[float, float]]

# (rtol, atol). A dtype that is not named has (0, 0), and a complex dtype has those of its parts.
DEFAULT_TOLERANCES: _Table = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
    torch.complex32: (1e-3, 1e-5),
    torch.complex64: (1.3e-6, 1e-5),
    torch.complex128: (1e-7, 1e-7),
    **dict.fromkeys(get_all_qint_dtypes(), (1.3e-6, 1e-5)),
}
ALLCLOSE_TOLERANCES: _Table = {torch.float16: (1e-3, 1e-3), torch.float32: (1e-4, 1e-5), torch.float64: (1e-5, 1e-8)}


def default_tolerances(*dtypes: torch.dtype, table: _Table = DEFAULT_TOLERANCES) -> tuple[float, float]:
    """The loosest rtol and atol of these dtypes."""
    rtols, atols = zip(*(table.get(dtype, (0.0, 0.0)) for dtype in dtypes), strict=True)
    return max(rtols), max(atols)


@dataclass(frozen=True)
class Options:
    assertion: Assertion
    rtol: Real | None = None
    atol: Real | None = None
    rtol_override: Real = 0
    atol_override: Real = 0
    equal_nan: EqualNan = False
    outliers: Real = 0
    check_dtype: bool = False
    check_device: bool = False
    check_layout: bool = False
    check_stride: bool = False
    check_coalesced: bool = False
    allow_subclasses: bool = True
    _rules: dict[tuple[torch.dtype, torch.dtype], Rule] = field(default_factory=dict, init=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("rtol", "atol", "rtol_override", "atol_override", "outliers"):
            if (value := getattr(self, name)) is not None or name not in ("rtol", "atol"):
                object.__setattr__(self, name, _amount(name, value))
        if self.outliers >= 1 and not isinstance(self.outliers, int):
            raise ValueError(f"outliers is a count (an int) or a share below 1, but is {self.outliers!r}")
        if getattr(self.equal_nan, "ndim", 0) or self.equal_nan not in (True, False, None, "relaxed"):
            raise ValueError(f'equal_nan must be True, False or "relaxed", but is {self.equal_nan!r}')

    def rule(self, actual: torch.dtype, expected: torch.dtype) -> Rule:
        rule = self._rules.get((actual, expected))
        if rule is None:
            rule = self._rules[actual, expected] = self._make_rule(actual, expected)
        return rule

    def _make_rule(self, actual: torch.dtype, expected: torch.dtype) -> Rule:
        is_allclose = self.assertion == "allclose"
        if is_allclose and actual == torch.bool:
            return Rule(0, 0, self.equal_nan)
        rtol, atol = default_tolerances(
            actual, expected, table=ALLCLOSE_TOLERANCES if is_allclose else DEFAULT_TOLERANCES
        )
        return Rule(
            max(rtol, self.rtol_override) if self.rtol is None else self.rtol,
            max(atol, self.atol_override) if self.atol is None else self.atol,
            self.equal_nan,
            by_parts=is_allclose,
        )

    def allowed_outliers(self, total: int) -> int:
        """How many of `total` elements may miss the tolerance: never all, or the comparison could not fail."""
        # A share is read as it was typed: 0.3 of 10 is 3, though the float is a little less than 0.3.
        allowed = self.outliers if isinstance(self.outliers, int) else int(Fraction(str(self.outliers)) * total)
        return min(allowed, total - 1)

    def forgives(self, found: Mismatches) -> bool:
        return not found.specials and found.count <= self.allowed_outliers(found.total)


def _amount(name: str, value: Any) -> Real:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, but is {value!r}")
    if value < 0 or value != value:
        raise ValueError(f"{name} must be zero or more, but is {value!r}")
    if isinstance(value, numbers.Integral):
        return int(value)
    return value if isinstance(value, Fraction) else float(value)
