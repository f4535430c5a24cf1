"""Recognises rounding that is not to nearest, however small its errors are."""

from collections import Counter

import torch

from devtest.tensors.formats import FLOAT_FORMATS

_ENOUGH, _PLENTY = 48, 256


def _directed(errors: torch.Tensor, expected: torch.Tensor) -> dict[str, torch.Tensor]:
    """For each direction, the errors with the sign that is positive in it."""
    outward = errors * expected.sign()
    return {"toward zero": -outward, "away from zero": outward, "down": -errors, "up": errors}


class RoundingBias:
    """Gathers, over a check's runs, evidence that one output is not rounded to nearest."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype, self._form = dtype, FLOAT_FORMATS[dtype]
        self._seen = self._total = self._not_nearest = 0
        self._matches: Counter[str] = Counter()
        self._far: Counter[str] = Counter()
        self._trends: Counter[str] = Counter()
        self._leans = False
        self._draws: set[int] = set()

    @property
    def wants_more(self) -> bool:
        """Not if plenty of values were rounded to nearest, or were all exact."""
        return self._leans or (self._total < _PLENTY and (self._total > 0 or self._seen < _PLENTY))

    def add(self, number: int, actual: torch.Tensor, expected: torch.Tensor) -> None:
        if number in self._draws or not self.wants_more:
            return
        self._draws.add(number)
        self._seen += len(expected)
        nearest = expected.to(self._dtype).double()
        ulp = torch.exp2(expected.abs().log2().floor() - self._form.fraction_bits)
        # Every rounding leaves alone a number that the dtype holds.
        telling = ((nearest - expected).abs() > ulp / 64) | ((actual - expected).abs() > ulp / 2)
        telling &= (ulp >= self._form.spacing(0)) & nearest.isfinite()
        count, not_nearest = torch.stack([telling, telling & (actual != nearest)]).sum(1).tolist()
        if not count or (count >= 32 and not_nearest < 0.1 * count):
            self._total += count
            return
        in_ulps = (torch.stack([actual, expected, nearest]) / ulp)[:, telling]
        # Values with the same digits are often rounded alike, so they count once.
        ordered, order = in_ulps[1].sort(stable=True)
        self._count(*in_ulps[:, order[ordered.diff(prepend=ordered[:1] - 1) != 0]])

    def _count(self, actual: torch.Tensor, expected: torch.Tensor, nearest: torch.Tensor) -> None:
        """All are in units in the last place."""
        self._total += len(expected)
        self._not_nearest += int((actual != nearest).sum())
        directed = _directed(actual - expected, expected)
        errors = torch.stack(list(directed.values()))
        matching = (errors > 0) & (errors < 1 - 1e-6)
        sums = torch.stack([matching.sum(1), (matching & (errors > 0.82)).sum(1), errors.mean(1)], 1).tolist()
        for direction, (matches, far, mean) in zip(directed, sums, strict=True):
            self._matches[direction] += int(matches)
            self._far[direction] += int(far)
            if abs(mean - 0.5) < 0.15 and _is_rich(expected):
                self._leans = True
                self._trends[direction] += _follows_ulp(directed[direction], 1 / expected.abs())

    @property
    def is_doubtful(self) -> bool:
        """Whether every value so far points to one direction, but they are too few."""
        return self._not_nearest > 0 and self._total in self._matches.values() and self._total < 2 * _ENOUGH

    def verdict(self, final: bool) -> str | None:
        if self._total >= (_ENOUGH if final else _PLENTY) and self._not_nearest >= self._total / 4:
            for direction, count in self._matches.most_common(1):
                # A product with a rounded 1/3 also errs to one side only, but never by most of an ulp.
                if count >= 0.98 * self._total and self._far[direction] >= 0.03 * count:
                    return f"is rounded {direction}, not to nearest, in {count} of {self._total} values."
        for direction, runs in self._trends.most_common(1):
            if runs >= 2:  # in one, a few rounded normalizers might agree by chance
                return f"is off by half a unit in the last place {direction}, on average."
        return None


def _is_rich(expected: torch.Tensor) -> bool:
    """Where the exact values lie on a lattice, as thirds do, a rounded constant can pass for truncation."""
    if len(expected) < 1000:
        return False
    return int((16 * expected.frac().abs()).long().bincount(minlength=16).min()) > len(expected) / 40


def _follows_ulp(errors: torch.Tensor, relative_ulp: torch.Tensor) -> bool:
    """Truncation costs half an ulp wherever a value lies between powers of two. A rounded constant does not."""
    relative, centred = errors * relative_ulp, relative_ulp - relative_ulp.mean()
    spread = float(torch.linalg.vector_norm(centred))
    slope, uncertainty = float(relative @ centred) / spread**2, float(relative.std()) / spread
    return max(0.2, 5.5 * uncertainty) < slope < 0.8


def integer_lean(actual: torch.Tensor, expected: torch.Tensor) -> str | None:
    """The direction in which many integers are off by one, if that is all that is wrong."""
    for direction, errors in _directed(actual - expected, expected).items():
        if errors.min() == 0 and errors.max() == 1 and errors.sum() >= max(16, len(errors) / 8):
            return direction
    return None
