"""The settings of a check."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from devtest.checker.signature.trees import leaves
from devtest.settings import UsageError
from devtest.tensors import is_integral
from devtest.tensors.formats import FLOAT_FORMATS

TF32 = "tf32"


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """Limits on one output's error. With neither `atol` nor `rtol`, the derived tolerance still holds.

    Args:
        atol: Each element needs `|actual - expected| <= atol + rtol * |expected|`. One given alone makes the other 0.
        mean_error: The most that the errors' sizes may average. For floats each is divided by `max(|expected|, 1)`.
        bias: The most that those errors may average with their signs, upward or away from zero.
    """

    atol: float | None = None
    rtol: float | None = None
    mean_error: float | None = None
    bias: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
                raise UsageError(f"a tolerance's {name} is a finite number that is 0 or more, not {value!r}.")

    @property
    def is_explicit(self) -> bool:
        """Whether it replaces the derived tolerance."""
        return self.atol is not None or self.rtol is not None


def _tolerance(given: Any, dtype: torch.dtype) -> Tolerance:
    if given is None or isinstance(given, Tolerance):
        return given or Tolerance()
    if isinstance(given, int | float):
        return Tolerance(atol=given, rtol=0 if is_integral(dtype) else given)
    if hasattr(given, "atol") and hasattr(given, "rtol"):
        return Tolerance(atol=given.atol, rtol=given.rtol)
    raise UsageError(
        f"tolerance is a number, a Tolerance(atol=..., rtol=...) or a dict of those by output, not {given!r}."
    )


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each is described in `Checker`."""

    constraint: Callable[[dict[str, Any]], Any] | None = None
    compute_dtype: torch.dtype | str | None = None
    tolerance: Any = None
    verify: Callable[[dict[str, Any], dict[str, torch.Tensor]], Any] | None = None
    special_values: bool = False
    deterministic: bool = False
    returns: Any = None
    overwrites_upstream: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.compute_dtype, str) and self.compute_dtype.strip().lower() == TF32:
            object.__setattr__(self, "compute_dtype", TF32)
        elif self.compute_dtype is not None and self.compute_dtype not in FLOAT_FORMATS:
            raise UsageError(f'compute_dtype is a floating torch.dtype or "tf32", not {self.compute_dtype!r}.')
        for name in ("constraint", "verify"):
            if (value := getattr(self, name)) is not None and not callable(value):
                raise UsageError(f"{name} is a function, not {value!r}.")
        for given in self.tolerance.values() if isinstance(self.tolerance, Mapping) else [self.tolerance]:
            _tolerance(given, torch.float32)
        if not all(isinstance(dtype, torch.dtype | None) for dtype in leaves(self.returns)):
            raise UsageError(f"returns is a torch.dtype, or a tuple or dict of them by result, not {self.returns!r}.")

    def tolerance_for(self, output: str, dtype: torch.dtype) -> Tolerance:
        return _tolerance(self.tolerance.get(output) if isinstance(self.tolerance, Mapping) else self.tolerance, dtype)
