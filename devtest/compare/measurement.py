"""The errors of a whole tile in the screen's precision, and the passes over them that triage needs."""

import math

import numpy as np

from devtest.compare.rule import Rule
from devtest.compare.scratch import BOOL, Buffers
from devtest.compare.verdicts import Array, greatest_ratio

# Errors are summed up by the peak of each run of this many.
RUN = 2**11
_FEW_RUNS = 8
# A measured excess is too large by less than this share of the allowed error, with room to spare.
_MARGIN = 2.0**-18
_LEAST_EDGE = 1e-36


class Measurement:
    """Flat arrays, which it overwrites.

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
            finite = np.less(self.past, math.inf, wrong)
            for errors in (self.past, self._magnitude):
                bits = errors.view(f"i{errors.itemsize}")
                bits *= finite  # zeroes the rest, with no branch for each element
            self.peaks = self.peaks_of(self.past)
        return suspect, np.greater(self.past, self._edge(), wrong)

    def relative(self) -> tuple[Array, int]:
        """Each excess over its magnitude, and the position of the greatest. Ask once, and after `masks`."""
        ratios = np.divide(self.past, self._magnitude, self._magnitude)
        return ratios, greatest_ratio(ratios)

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
