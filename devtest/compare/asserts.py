"""The public assertions. They share one rule, `|actual - expected| <= atol + rtol * |expected|`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from devtest.compare.options import Options
from devtest.compare.rule import EqualNan
from devtest.compare.structures.containers import are_plainly_equal, compare_nested
from devtest.compare.structures.tensors import compare_tensors
from devtest.compare.torch_modes import without_modes

Message = str | Callable[[str], str] | None

__unittest = True  # unittest leaves this module's frames out of a failure's traceback

_cached_options = functools.lru_cache(maxsize=256, typed=True)(Options)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: Message = None,
    outliers: float = 0,
) -> None:
    """Asserts that two tensors, arrays, numbers or nested containers of them are close.

    It takes the arguments of `torch.testing.assert_close`, and has its default tolerances.

    Args:
        actual: The value under test.
        expected: The right value. `rtol` is relative to it.
        allow_subclasses: If False, two tensors must be of the very same type.
        rtol: The relative tolerance. By default, that of the dtype.
        atol: The absolute tolerance. Either may be given alone, and the other keeps its default.
        equal_nan: Whether NaN matches NaN.
        check_device: Whether two tensors must be on one device.
        check_dtype: Whether they must have one dtype.
        check_layout: Whether they must have one layout, such as strided or sparse.
        check_stride: Whether they must have the same strides.
        msg: A string to add to the message, or a function that rewrites the message.
        outliers: How many elements of each tensor may miss the tolerance: a count, or a share below 1. A NaN or an
            infinity is never an outlier.

    Raises:
        AssertionError: They differ.
        TypeError, ValueError: They cannot be compared, or an argument is wrong.
    """
    __tracebackhide__ = True
    options = _cached_options(
        *("close", _plain(rtol), _plain(atol), 0, 0, equal_nan, _plain(outliers)),
        *(check_dtype, check_device, check_layout, check_stride, False, allow_subclasses),
    )
    if problem := _compare(actual, expected, options):
        raise AssertionError(_with_message(problem, msg))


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
    """What `TestCase.assertEqual` does: `assert_close` with the defaults of PyTorch's test class, for any objects.

    Args:
        actual: The value under test.
        expected: The right value.
        msg: As in `assert_close`, like `atol`, `rtol`, `equal_nan` and `outliers`.
        atol_override: The least default `atol`. An explicit `atol` wins over it.
        rtol_override: The same for `rtol`.
        exact_dtype: Whether two tensors must have one dtype.
        exact_device: Whether they must be on one device.
        exact_layout: Whether they must have one layout.
        exact_stride: Whether they must have the same strides.
        exact_is_coalesced: Whether two sparse tensors must both be coalesced, or neither.
    """
    __tracebackhide__ = True
    options = _cached_options(
        *(
            "equal",
            _plain(rtol),
            _plain(atol),
            _plain(rtol_override),
            _plain(atol_override),
            equal_nan,
            _plain(outliers),
        ),
        *(exact_dtype, exact_device, exact_layout, exact_stride, exact_is_coalesced),
    )
    if problem := _compare(actual, expected, options):
        raise AssertionError(_with_message(problem, msg))


def assert_allclose(
    actual: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: EqualNan = True,
    msg: Message = "",
    *,
    outliers: float = 0,
) -> None:
    """Asserts the same shape and close values, with the looser defaults of the former `torch.testing.assert_allclose`.

    The parts of a complex number are judged each on their own.

    Args:
        actual: The value under test.
        expected: The right value.
        rtol: The relative tolerance. Give both tolerances or neither.
        atol: The absolute tolerance.
        equal_nan: Whether NaN matches NaN. With "relaxed", two complex numbers match if each has a NaN in any part.
        msg: A string to add to the message, or a function that rewrites the message.
        outliers: As in `assert_close`.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("rtol and atol must both be specified or both be unspecified")
    options = _cached_options("allclose", _plain(rtol), _plain(atol), 0, 0, equal_nan, _plain(outliers))
    if problem := _compare(actual, expected, options):
        raise AssertionError(_with_message(problem, msg))


def _plain(amount: Any) -> Any:
    """A tolerance may be a tensor or array of one element. Those can change, so they are no key for the cache."""
    if amount is None or type(amount) in (float, int):
        return amount
    if isinstance(amount, list | dict | set) or (math.prod(getattr(amount, "shape", ())) != 1):
        raise TypeError(f"a tolerance or an outlier budget must be one real number, but got {amount!r}")
    return amount.item() if hasattr(amount, "item") else amount


@without_modes
def _compare(actual: Any, expected: Any, options: Options) -> str | None:
    if type(actual) is torch.Tensor and type(expected) is torch.Tensor:
        return compare_tensors(actual, expected, options)
    return None if are_plainly_equal(actual, expected, options.equal_nan) else compare_nested(actual, expected, options)


def _with_message(problem: str, msg: object) -> str:
    if callable(msg):
        return str(msg(problem))
    return problem if msg is None or (isinstance(msg, str) and not msg) else f"{problem}\n{msg}"
