"""The public assertions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

Message = str | Callable[[str], str] | None
_TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
}
_NUMERIC = (torch.Tensor, np.ndarray, np.number, int, float, complex)


def assert_equal(
    actual: Any,
    expected: Any,
    msg: Message = None,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    atol_override: float = 0.0,
    rtol_override: float = 0.0,
    equal_nan: bool = True,
    exact_dtype: bool = True,
    exact_device: bool = False,
    exact_layout: bool = False,
    exact_stride: bool = False,
    exact_is_coalesced: bool = False,
    outliers: float = 0,
) -> None:
    def problem(a: Any, e: Any) -> str | None:
        tensors = [x for x in (a, e) if isinstance(x, torch.Tensor | np.ndarray)]
        if not tensors and not (isinstance(a, _NUMERIC) and isinstance(e, _NUMERIC)):
            if isinstance(a, Mapping) and isinstance(e, Mapping) and a.keys() == e.keys():
                return next(filter(None, (problem(a[key], e[key]) for key in a)), None)
            if isinstance(a, list | tuple) and isinstance(e, list | tuple) and len(a) == len(e):
                return next(filter(None, map(problem, a, e)), None)
            return None if a == e else f"{a!r} != {e!r}"
        if not all(isinstance(x, (*_NUMERIC, Sequence)) for x in (a, e)):
            return f"{a!r} != {e!r}"
        x, y = (v.detach().to_dense() if isinstance(v, torch.Tensor) else torch.tensor(np.array(v)) for v in (a, e))
        if not all(isinstance(v, torch.Tensor | np.ndarray | Sequence) for v in (a, e)):
            x, y = x.squeeze(), y.squeeze()
        both = len(tensors) == 2
        for name, wanted in (("shape", True), ("dtype", both and exact_dtype), ("device", both and exact_device)):
            if wanted and getattr(x, name) != getattr(y, name):
                return f"The {name}s differ: {getattr(x, name)} != {getattr(y, name)}"
        if x.is_meta and y.is_meta:
            return None
        dtypes = [v.dtype.to_real() if both or v.dtype != torch.float64 else torch.float32 for v in (x, y)]
        defaults = [_TOLERANCES.get(dtype, (0.0, 0.0)) for dtype in dtypes]
        r = max(rtol_override, *(d[0] for d in defaults)) if rtol is None else rtol
        t = max(atol_override, *(d[1] for d in defaults)) if atol is None else atol
        wide = torch.complex128 if x.is_complex() or y.is_complex() else torch.float64
        bad = int((~torch.isclose(x.cpu().to(wide), y.cpu().to(wide), r, t, bool(equal_nan))).sum())
        return f"Tensor-likes are not close: {bad} of {x.numel()} differ" if bad > outliers else None

    if text := problem(actual, expected):
        raise AssertionError(msg(text) if callable(msg) else f"{text}\n{msg}" if msg else text)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    msg: Message = None,
) -> None:
    assert_equal(
        actual,
        expected,
        msg,
        rtol=rtol,
        atol=atol,
        equal_nan=equal_nan,
        exact_device=check_device,
        exact_dtype=check_dtype,
    )


def assert_allclose(
    actual: Any, expected: Any, rtol: float = 1e-4, atol: float = 1e-5, equal_nan: bool = True, msg: Message = ""
) -> None:
    assert_equal(actual, expected, msg, rtol=rtol, atol=atol, equal_nan=equal_nan, exact_dtype=False)
