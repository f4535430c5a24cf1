"""A fast first pass in the data's own precision. It flags every element that might be wrong, and a few good ones."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from devtest.compare.dense.buffers import BOOL, Buffers
from devtest.compare.dense.tiles import RUN
from devtest.compare.dense.verdicts import (
    Array,
    are_alike_integers,
    fits_float64,
    integer_distance,
    same_values,
)
from devtest.compare.rule import Rule

_FEW_RUNS = 8
# A measured excess is too large by less than this share of the allowed error, with room to spare.
_MARGIN = 2.0**-18
_LEAST_EDGE = 1e-36

# Each test costs more than the one before and clears more.
EQUALITY, ABSOLUTE, FULL = range(3)

# Outside these, float32 arithmetic with a tolerance is not to be trusted.
_LEAST_TOLERANCE, _GREATEST_TOLERANCE = 1e-30, 1e30
_NO_BUFFERS = (None, None, None)
_Dtype = np.dtype[np.generic]


class Measurement:
    """The errors of a whole tile in the screen's precision, as flat arrays that it overwrites.

    Attributes:
        past: Each element's excess over the screen's tolerances, which is a little more than over the rule's.
        peaks: Those of `past`.
    """

    def __init__(self, past: Array, magnitude: Array, greatest_distance: float, rule: Rule, buffers: Buffers) -> None:
        self.past, self._magnitude, self._greatest_distance = past, magnitude, greatest_distance
        self._rule, self._buffers = rule, buffers
        self.peaks = self.peaks_of(past)
        self.is_finite = greatest_distance < math.inf

    def few_suspects(self) -> Array | None:
        """The positions that may mismatch, if they lie in a few runs."""
        runs = np.flatnonzero(self._may_mismatch(self.peaks))
        if len(runs) > _FEW_RUNS:
            return None
        hits = (start + np.flatnonzero(self._may_mismatch(self.past[start : start + RUN])) for start in runs * RUN)
        return np.concatenate([runs[:0], *hits])

    def masks(self) -> tuple[Array, Array]:
        """The elements that may mismatch, and those of them that are finite and surely do."""
        suspect, wrong = self._room_for_masks()
        self._may_mismatch(self.past, suspect)
        if not self.is_finite:
            for errors in (self.past, self._magnitude):
                if np.fmax(errors, 0, errors).max() == math.inf:  # fmax drops a NaN
                    errors[errors == math.inf] = 0
            self.peaks = self.peaks_of(self.past)
        return suspect, np.greater(self.past, self._edge(), wrong)

    def relative(self) -> tuple[Array, Array]:
        """Each excess over its magnitude, and the peaks of those. Ask once, and after `masks`."""
        ratios = self._ratios()
        if np.isnan(peaks := self.peaks_of(ratios)).any():  # zero over zero
            self._zero_nans(ratios)
            peaks = self.peaks_of(ratios)
        return ratios, peaks

    def _ratios(self) -> Array:
        return np.divide(self.past, self._magnitude, self._magnitude)

    def _zero_nans(self, values: Array) -> None:
        np.fmax(values, 0, values)

    def peaks_of(self, values: Array) -> Array:
        return np.maximum.reduceat(values, np.arange(0, len(values), RUN))

    def _may_mismatch(self, past: Array, out: Array | None = None) -> Array:
        cleared: Array = (np.equal if self._rule.is_equality else np.less)(past, 0, out)
        return np.logical_not(cleared, cleared)

    def _edge(self) -> float:
        """An excess above this is no artefact of rounding."""
        if self._rule.is_equality:
            return 0
        rtol, atol = self._rule.floats
        greatest = float(self.peaks_of(self._magnitude).max()) if rtol else 0
        allowed = atol + rtol * greatest
        # No suspect is allowed more than its distance, which leaves out a huge value that both sides share.
        return max(_MARGIN * (min(allowed, self._greatest_distance) if self.is_finite else allowed), _LEAST_EDGE)

    def _room_for_masks(self) -> tuple[Array, Array]:
        return self._buffers.array("cleared", self.past.shape, BOOL), self._buffers.array(
            "wrong", self.past.shape, BOOL
        )


@dataclass(frozen=True)
class Screen:
    """The rule for one pair of dtypes, with tolerances shrunk by more than rounding can add to them."""

    rule: Rule
    work: _Dtype
    rtol: Array
    atol: Array
    # No distance up to this one, as it is computed, can fail.
    safe_distance: float
    is_complex: bool
    is_equality: bool
    subtracts_integers: bool
    # Whether integers that `work` may not hold are converted to it before they are subtracted.
    has_wide_integers: bool
    has_usual_tolerances: bool

    @np.errstate(all="ignore")
    def look(
        self, actual: Array, expected: Array, effort: int = ABSOLUTE, buffers: Buffers | None = None
    ) -> tuple[Array | None, int]:
        """Which elements are cleared (None for all), and the effort that this took. It skips tests below `effort`."""
        if self.has_wide_integers and not (fits_float64(actual) and fits_float64(expected)):
            return np.zeros(actual.shape, bool), FULL
        left, right = (_parts(actual), _parts(expected)) if self.is_complex else (actual, expected)
        distance, allowed, cleared = _NO_BUFFERS if buffers is None else buffers.for_screen(left.shape, self.work)
        if effort == EQUALITY or self.is_equality:
            cleared = np.equal(left, right, cleared)
            if all_set(cleared):
                return None, EQUALITY
        if not self.is_equality:
            distance = self._distance(left, right, distance, buffers)
            if effort <= ABSOLUTE and distance.item(distance.argmax()) <= self.safe_distance:
                return None, ABSOLUTE
            allowed = np.abs(right, allowed, dtype=self.work)
            # Strictly less: that leaves infinities in doubt, and covers a product that rounds up among the subnormals.
            cleared = np.less(distance, self._allowed(allowed, allowed), cleared)
            if all_set(cleared):
                return None, FULL
        assert cleared is not None
        if self.is_complex:
            cleared = cleared[..., 0] & cleared[..., 1]
        if np.count_nonzero(cleared) < cleared.size * 0.99 or cleared.size < 2**12:
            cleared |= actual == expected if self.is_complex else same_values(actual, expected, self.rule)
        return None if all_set(cleared) else cleared, FULL

    def _distance(self, actual: Array, expected: Array, out: Array | None, buffers: Buffers | None) -> Array:
        """`|actual - expected|`, rounded once."""
        if not self.subtracts_integers:
            out = np.subtract(actual, expected, out, dtype=self.work)
            np.abs(out, out)
        elif out is None or buffers is None:
            out = integer_distance(actual, expected).astype(self.work)
        else:
            spares = (buffers.array(name, actual.shape, actual.dtype) for name in ("spare", "least"))
            out[...] = integer_distance(actual, expected, *spares)
        return out

    def _allowed(self, magnitude: Array, out: Array) -> Array:
        np.multiply(magnitude, self.rtol, out)
        np.add(out, self.atol, out)
        return out

    def can_measure(self, actual: Array, expected: Array) -> bool:
        """Whether this precision tells a sure mismatch as well as a sure match."""
        if self.is_complex or not self.has_usual_tolerances:
            return False
        return not self.has_wide_integers or (fits_float64(actual) and fits_float64(expected))

    def measure(self, actual: Array, expected: Array, buffers: Buffers) -> Measurement:
        """For a tile that is largely wrong."""
        past, magnitude, _ = buffers.for_screen(actual.shape, self.work)
        greatest = float(self._distance(actual, expected, past, buffers).max())
        np.abs(expected, magnitude, dtype=self.work)
        if not self.is_equality:
            np.subtract(past, self._allowed(magnitude, buffers.array("spare", actual.shape, self.work)), past)
        return Measurement(past.reshape(-1), magnitude.reshape(-1), greatest, self.rule, buffers)


@functools.lru_cache(maxsize=256)
def screen_for(rule: Rule, actual: _Dtype, expected: _Dtype) -> Screen:
    dtypes = (actual, expected)
    subtracts_integers = are_alike_integers(actual, expected)
    is_narrow = subtracts_integers or all(np.can_cast(dtype, np.complex64) for dtype in dtypes)
    work = np.dtype(np.float32 if is_narrow else np.float64)
    is_complex = any(dtype.kind == "c" for dtype in dtypes)
    rtol, atol = rule.floats
    if is_complex and not rule.by_parts:
        atol *= 0.7  # parts that are each within atol / sqrt(2) make a modulus within atol
    # Between integers a small distance is exact, and often just atol.
    is_whole = all(dtype.kind in "biu" for dtype in dtypes)
    return Screen(
        rule,
        work,
        shrunk(rtol, work),
        shrunk(atol, work),
        math.floor(min(rule.atol, 2 ** (23 if is_narrow else 52))) if is_whole else shrunk(atol, work).item(),
        is_complex,
        rule.is_equality,
        subtracts_integers,
        has_wide_integers=not subtracts_integers
        and any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in dtypes),
        has_usual_tolerances=all(x == 0 or _LEAST_TOLERANCE <= x <= _GREATEST_TOLERANCE for x in rule.floats),
    )


def shrunk(tolerance: float, work: _Dtype) -> Array:
    """A little less, or 0. It is a zero-dimensional array, which numpy takes faster than a scalar."""
    return np.array(0 if tolerance < _LEAST_TOLERANCE else min(tolerance, _GREATEST_TOLERANCE) * (1 - 2.0**-20), work)


def _parts(values: Array) -> Array:
    """The real and imaginary parts along a new last axis."""
    if values.dtype.kind != "c":
        values = values.astype(np.result_type(values.dtype, np.complex64))
    return values[..., None].view(values.real.dtype)


def all_set(mask: Array) -> bool:
    return mask.item(mask.argmin()) is True  # a quarter of the overhead of all()
