"""Checks over many shapes. Only this module imports Hypothesis."""

import bisect
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import hypothesis
from hypothesis import strategies

from devtest.checker.results import Bug, CheckFailure, VacuousCheck
from devtest.settings import UsageError

Values = dict[str, Any]
Check = Callable[[Values, bool], bool]
"""Takes one value of each size, and whether a failure should save its inputs. False means that it made no check."""

_MOST_SHRINKING_CHECKS = 400


def tile_edges(sizes: range) -> list[int]:
    """The ends of the range, and what is within one of a power of two or of three times one."""
    tiles = (tile << shift for shift in range(sizes[-1].bit_length() + 1) for tile in (1, 3))
    places = (bisect.bisect_left(sizes, tile) + step for tile in tiles for step in (-1, 0, 1))
    return sorted({sizes[0], sizes[-1], *(sizes[place] for place in places if 0 <= place < len(sizes))})


def _strategy(name: str, sizes: Any) -> strategies.SearchStrategy[Any]:
    if isinstance(sizes, strategies.SearchStrategy):
        return sizes
    if not isinstance(sizes, range | list) or not sizes or (isinstance(sizes, range) and sizes.step < 0):
        raise UsageError(
            f"{name} is a rising range such as range(1, 100), a list or a Hypothesis strategy; not {sizes!r}."
        )
    if isinstance(sizes, list):
        return strategies.sampled_from(sizes)
    edges = tile_edges(sizes)
    return strategies.one_of(
        strategies.sampled_from(edges),
        strategies.sampled_from(edges[len(edges) // 2 :]),
        strategies.integers(0, len(sizes) - 1).map(sizes.__getitem__),
    )


def _landmarks(choices: Sequence[Any]) -> list[Any]:
    """The ends, and the neighbours of the greatest power of two, which is a multiple of every smaller tile."""
    last = len(choices) - 1
    places = [0, last, last - 1, 1, 2, 3]
    if isinstance(choices, range):
        tile = bisect.bisect_left(choices, 1 << max(choices[-1] - 1, 1).bit_length() - 1)
        places[3:] = tile + 1, tile, tile - 1
    return [choices[min(max(place, 0), last)] for place in places]


def _corners(sizes: Mapping[str, Any]) -> Iterator[Values]:
    if all(isinstance(choices, Sequence) for choices in sizes.values()):
        for values in zip(*map(_landmarks, sizes.values()), strict=True):
            yield dict(zip(sizes, values, strict=True))


def _are_alike(one: Bug, other: Bug) -> bool:
    """Dropped terms look like lost precision or a wrong result, by how many they are."""
    return one is other or {one, other} == {Bug.LOST_PRECISION, Bug.WRONG_RESULT}


class _Search:
    def __init__(self, check: Check) -> None:
        self._check = check
        self._seen: dict[str, bool] = {}
        self.passed = 0
        self.vacuous: VacuousCheck | None = None
        self.smallest: tuple[Values, CheckFailure] | None = None
        self.shrinking_checks = 0

    def fails(self, values: Values) -> bool:
        """Once a bug is found, only that kind counts. Answers are kept, so that a bug in state does not look flaky."""
        if (key := repr(values)) not in self._seen:
            if self.smallest and (self.shrinking_checks >= _MOST_SHRINKING_CHECKS or self.is_fatal):
                return False
            self.shrinking_checks += bool(self.smallest)
            self._seen[key] = self._run(values)
        return self._seen[key]

    @property
    def is_fatal(self) -> bool:
        """After a fault, every later check would fail for no fault of its own."""
        return self.smallest is not None and self.smallest[1].device_failed

    def _run(self, values: Values) -> bool:
        try:
            self.passed += self._check(values, False)
        except VacuousCheck as error:  # such as the variance of one value
            self.vacuous = error
        except CheckFailure as failure:
            if self.smallest is None or _are_alike(failure.kind, self.smallest[1].kind):
                self.smallest = values, failure
                return True
        return False


def _explore(search: _Search, sizes: Mapping[str, Any], examples: int, seed: int) -> None:
    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategies.fixed_dictionaries({name: _strategy(name, values) for name, values in sizes.items()}))
    def passes(values: Values) -> None:
        if search.fails({name: values[name] for name in sizes}):
            raise _Failed

    with contextlib.suppress(_Failed):
        passes()


class _Failed(Exception):
    """Tells Hypothesis to shrink."""


def _descend(search: _Search, sizes: Mapping[str, Any]) -> None:
    """Hypothesis stops at a local minimum, and a bug at tile edges has many: this tries the smaller edges too."""
    before = None
    while search.smallest and search.smallest[0] != before:
        before = search.smallest[0]
        for name, choices in sizes.items():
            values = search.smallest[0]
            if isinstance(choices, list):
                any(search.fails({**values, name: choice}) for choice in choices[: choices.index(values[name])])
            elif isinstance(choices, range):
                smaller = choices[: choices.index(values[name])]
                if smaller and not any(
                    search.fails({**values, name: x}) for x in sorted({*smaller[:8], *tile_edges(smaller)})[:-1]
                ):
                    bisect.bisect_left(smaller, True, key=lambda size: search.fails({**values, name: size}))


def sweep(check: Check, sizes: Mapping[str, Any], examples: int, seed: int) -> int:
    __tracebackhide__ = True
    if not sizes or examples < 1:
        raise UsageError("a sweep needs a size to vary, such as n=range(1, 100), and at least one example.")
    for name, values in sizes.items():
        _strategy(name, values)
    search = _Search(check)
    if not any(map(search.fails, _corners(sizes))):
        _explore(search, sizes, examples, seed)
    _descend(search, sizes)
    if search.smallest is None:
        if not search.passed:
            raise search.vacuous or VacuousCheck("the sweep's function returned None for every shape that was tried.")
        return search.passed
    values, failure = search.smallest
    if not search.is_fatal:
        try:
            check(values, True)
        except CheckFailure as saved:
            failure = saved
    shape = ", ".join(f"{name}={value!r}" for name, value in values.items())
    failure.args = (f"{failure}\n  sweep:   the smallest that fails is {shape}",)
    raise failure
