"""TestCase's assertions on tensors."""

import contextlib
import re
import unittest
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from devtest.cases.decorators.contexts import DeterministicGuard
from devtest.compare import assert_equal
from devtest.tensors import torch_to_numpy_dtype_dict

__unittest = __tracebackhide__ = True

_AS_THE_CLASS_SAYS: Any = object()
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class TensorAssertions(unittest.TestCase):
    precision: float = 0
    """Raises `assertEqual`'s default `atol`."""
    rel_tol: float = 0
    """Raises `assertEqual`'s default `rtol`."""
    exact_dtype = True

    def assertEqual(  # type: ignore[override]
        self,
        x: Any,
        y: Any,
        msg: str | Callable[[str], str] | None = None,
        *,
        atol: float | None = None,
        rtol: float | None = None,
        prec: float | None = None,
        exact_dtype: bool | None = _AS_THE_CLASS_SAYS,
        **options: Any,
    ) -> None:
        """Asserts that `x` is close to the expected `y`: tensors, arrays, numbers, or containers of them.

        Args:
            x: the actual value.
            y: the expected value.
            msg: put after the details of a failure; or a function of them.
            atol: beats the dtype's default and every override.
            rtol: as `atol`.
            prec: `atol`, with an `rtol` of 0.
            exact_dtype: whether dtypes must match; by default, the class's `exact_dtype`.
            **options: `equal_nan`, `exact_device`, `exact_layout`, `exact_stride`, `exact_is_coalesced`, `outliers`.
        """
        if prec is not None:
            if atol is not None:
                raise TypeError("prec is another name for atol: give one of them.")
            atol, rtol = prec, rtol or 0
        assert_equal(
            x,
            y,
            msg,
            atol=atol,
            rtol=rtol,
            atol_override=self.precision,
            rtol_override=self.rel_tol,
            exact_dtype=bool(self.exact_dtype if exact_dtype is _AS_THE_CLASS_SAYS else exact_dtype),
            **options,
        )

    def assertNotEqual(self, x: Any, y: Any, msg: str | None = None, **options: Any) -> None:  # type: ignore[override]
        """Asserts that `assertEqual`, with the same arguments, fails."""
        try:
            self.assertEqual(x, y, **options)
        except AssertionError:
            return
        self.fail(self._formatMessage(msg, f"expected a difference, but both are {x!r}"))

    def assertAlmostEqual(
        self, first: Any, second: Any, places: int | None = None, msg: Any = None, delta: Any = None
    ) -> None:
        """unittest's, and for tensors and arrays the same of every element."""
        if not any(isinstance(each, torch.Tensor | np.ndarray) for each in (first, second)):
            return super().assertAlmostEqual(first, second, places, msg, delta)
        if places is not None and delta is not None:
            raise TypeError("give places or delta, not both.")
        atol = 0.5 * 10.0 ** -(7 if places is None else places) if delta is None else float(delta)
        return self.assertEqual(first, second, msg, atol=atol, rtol=0, exact_dtype=False, equal_nan=False)

    def compare_with_numpy(
        self,
        torch_fn: Callable[[torch.Tensor], torch.Tensor],
        np_fn: Callable[[Any], Any],
        tensor_like: Any,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        """Asserts that a torch function and a numpy one agree.

        Args:
            torch_fn: Takes a tensor.
            np_fn: Takes an array of the same values, and gives the expected result.
            tensor_like: A tensor, or values to make one of.
            device: Where that tensor is made.
            dtype: Its dtype.
            **options: Passed to `assertEqual`.
        """
        if isinstance(tensor_like, torch.Tensor):
            if device is not None or dtype is not None:
                raise TypeError("a tensor brings its own device and dtype: give neither.")
            tensor = tensor_like
            array = (tensor.float() if tensor.dtype is torch.bfloat16 else tensor.clone()).numpy(force=True)
        else:
            tensor = torch.tensor(tensor_like, device=device, dtype=dtype)
            as_numpy = np.float32 if tensor.dtype is torch.bfloat16 else torch_to_numpy_dtype_dict[tensor.dtype]
            array = np.array(tensor_like, dtype=as_numpy)
        # A copy: a function that works in place would otherwise change its own reference.
        expected, actual = np_fn(array.copy()), torch_fn(tensor).cpu()
        if isinstance(expected, np.ndarray):
            expected = torch.from_numpy(expected.copy())
            if tensor.dtype is actual.dtype is torch.bfloat16 and expected.dtype is torch.float32:
                actual = actual.float()
        self.assertEqual(actual, expected, **options)

    def compare_with_reference(
        self, torch_fn: Callable[..., Any], ref_fn: Callable[..., Any], sample_input: Any, **options: Any
    ) -> None:
        """Asserts that a torch function and a numpy one agree on a `SampleInput` of PyTorch's.

        Args:
            torch_fn: Takes the sample's arguments.
            ref_fn: Takes them as numpy arrays, and gives the expected result.
            sample_input: The sample.
            **options: Passed to `assertEqual`.
        """
        as_arrays = sample_input.numpy()
        actual = torch_fn(sample_input.input, *sample_input.args, **sample_input.kwargs)
        self.assertEqual(actual, ref_fn(as_arrays.input, *as_arrays.args, **as_arrays.kwargs), **options)

    def assertEqualTypeString(self, x: torch.Tensor, y: torch.Tensor) -> None:
        """Asserts that `x` and `y` have the same device and dtype, and that both or neither are sparse."""
        self.assertTupleEqual((x.device, x.dtype, x.is_sparse), (y.device, y.dtype, y.is_sparse))

    def assertObjectIn(self, obj: object, iterable: Iterable[object]) -> None:
        """Asserts that `iterable` holds `obj` itself. `assertIn` would use `==`, which gives no bool for tensors."""
        if not any(each is obj for each in iterable):
            self.fail(f"no element is the object {obj!r}")

    def safeToDense(self, t: torch.Tensor) -> torch.Tensor:
        """The tensor `t` as a dense one. A sparse one is coalesced first."""
        return (t.coalesce() if t.is_sparse else t).to_dense()

    @contextlib.contextmanager
    def assertWarnsOnceRegex(self, category: type[Warning], regex: str = "") -> Iterator[None]:
        """Asserts that a block gives a warning, even one that torch gives once in a process and already has.

        Args:
            category: The warning's exact class.
            regex: Must match the start of its message.
        """
        with _every_warning() as caught:
            yield
        if not any(each.category is category and re.match(regex, str(each.message)) for each in caught):
            self.fail(f"no {category.__name__} matches {regex!r}; caught: {[each.message for each in caught]}")

    def assertNotWarn(self, callable: Callable[[], object], msg: str = "") -> None:
        """Asserts that `callable` gives no warning, not even one that torch has already given. A failure adds `msg`."""
        with _every_warning() as caught:
            callable()
        if caught:
            self.fail(self._formatMessage(msg or None, f"it warned: {[each.message for each in caught]}"))

    def check_nondeterministic_alert(
        self, fn: Callable[[], object], caller_name: str, should_alert: bool = True
    ) -> None:
        """Asserts that a call raises in deterministic mode, and warns with `warn_only`.

        Args:
            fn: Makes the call.
            caller_name: The operator that the message must name.
            should_alert: False asserts that it does neither.
        """
        alert = f"{caller_name} does not have a deterministic implementation"
        raises = self.assertRaisesRegex(RuntimeError, alert) if should_alert else contextlib.nullcontext()
        with DeterministicGuard(True), raises:
            fn()
        with DeterministicGuard(True, warn_only=True), _every_warning() as caught:
            fn()
        if any(re.search(alert, str(each.message)) for each in caught) != bool(should_alert):
            self.fail(f"expected {'a' if should_alert else 'no'} warning that {alert}")

    def assertExpectedInline(self, actual: object, expect: str) -> None:
        """Asserts that the text of `actual` is `expect`, colours aside. Unlike PyTorch's, it never edits the test."""
        assert_equal(_COLOUR.sub("", str(actual)), _COLOUR.sub("", expect))

    def assertExpectedRaisesInline(
        self, exc_type: type[BaseException], callable: Callable[..., object], expect: str, *args: Any, **kwargs: Any
    ) -> None:
        """Asserts that a call raises with exactly this message, less torch's C++ stack.

        Args:
            exc_type: The exception's class.
            callable: What to call.
            expect: The message.
            *args: Passed to it.
            **kwargs: Passed to it.
        """
        with self.assertRaises(exc_type) as raised:
            callable(*args, **kwargs)
        self.assertExpectedInline(str(raised.exception).partition("\nException raised from ")[0], expect)


@contextlib.contextmanager
def _every_warning() -> Iterator[list[warnings.WarningMessage]]:
    always = torch.is_warn_always_enabled()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.set_warn_always(True)
        try:
            yield caught
        finally:
            torch.set_warn_always(always)
