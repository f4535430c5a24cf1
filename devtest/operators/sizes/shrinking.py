"""Shrinks a failure to the smallest sizes that show it, and says what is special about them."""

from collections.abc import Callable
from typing import Any

from devtest.checker.results import Bug, CheckFailure
from devtest.operators.confirmation import IMPRECISE, with_files
from devtest.operators.sizes.choices import Size, Sizes, describe
from devtest.operators.sizes.search import CHEAP, SizeSearch, Status, Verdict

_LANDMARKS = sorted({1, 2, 3, 4, *(tile + past for tile in (2**power for power in range(2, 17)) for past in (0, 1))})
_SAFE_LENGTH = 64
_TILES = [2**power for power in range(1, 11)]


def explained(search: SizeSearch, failed: Verdict) -> CheckFailure:
    """The failure at the smallest sizes, with its files saved."""
    failed = _shrunk(search, failed)
    notes = [_what_is_special(search, failed, name) for name in failed.sizes]
    check = search.check_at(failed.sizes, failed.is_full)
    assert check is not None and failed.failure is not None
    failure = with_files(check, failed.failure)
    lines = [f"The smallest sizes that fail are {describe(failed.sizes)}.", *filter(None, notes)]
    text, facts_start, facts = str(failure).partition("\n  call:")
    failure.args = ("\n".join([text, *lines]) + facts_start + facts,)
    return failure


def _shrunk(search: SizeSearch, failed: Verdict) -> Verdict:
    # The longest first, which makes the other steps cheap.
    for name in sorted(search.declaration.lengths, key=lambda name: -failed.sizes[name]):
        failed = search.verdict({**failed.sizes, name: _least_failing(search, failed, name)}, failed.is_full)
    return failed


def _least_failing(search: SizeSearch, failed: Verdict, name: str) -> int:
    size, length = search.declaration.sizes[name], int(failed.sizes[name])

    def fails(value: int) -> bool:
        verdict = search.verdict({**failed.sizes, name: value}, failed.is_full)
        # A plainly wrong result is not traded for a slight one, which may be another matter.
        return verdict.status is Status.FAILED and (_is_slight(failed) or not _is_slight(verdict))

    landmarks = sorted({value for value in map(size.at_least, _LANDMARKS) if value is not None and value < length})
    length = next(filter(fails, landmarks), length)
    passing = max((value for value in landmarks if value < length), default=length)
    # Each step goes to the nearest length that the operator accepts.
    limit = length
    while limit - passing > 1:
        middle = (passing + limit) // 2
        accepted = search.near(failed.sizes, name, middle)
        if not accepted.ran or accepted.sizes[name] >= length:
            limit = middle
        elif fails(accepted.sizes[name]):
            length, limit = accepted.sizes[name], middle
        else:
            passing = accepted.sizes[name]
    return length


def _is_slight(verdict: Verdict) -> bool:
    return verdict.failure is not None and verdict.failure.kind in IMPRECISE


def _overruns(verdict: Verdict) -> bool:
    return verdict.failure is not None and verdict.failure.kind is Bug.OUT_OF_BOUNDS_WRITE


def _what_is_special(search: SizeSearch, failed: Verdict, name: str) -> str | None:
    size, value = search.declaration.sizes[name], failed.sizes[name]

    passed: list[object] = []

    def status(other: Any) -> Status:
        sizes: Sizes = {**failed.sizes, name: other}
        if other not in size.allowed:
            return Status.INVALID
        # A write out of bounds reaches further at a larger size, and past the guard band it would corrupt the heap.
        if _overruns(failed) and size.is_length and other > max(value, _SAFE_LENGTH) and not passed:
            return Status.TOO_LARGE
        if search.elements(sizes) > max(CHEAP, 3 * search.elements(failed.sizes)):
            return Status.TOO_LARGE
        if (verdict := search.verdict(sizes, failed.is_full)).passed:
            passed.append(other)
        return verdict.status

    if size.is_length and _is_slight(failed):
        return None  # where an error that grows first passes the tolerance is chance
    if size.is_length:
        return _about_a_length(name, value, size, status)
    passing = [repr(other) for other in size.allowed if status(other) is Status.PASSED]
    return f"It passes with {name} = {', '.join(passing)}." if passing else None


def _about_a_length(name: str, length: int, size: Size, status: Callable[[int], Status]) -> str | None:
    def passes(*lengths: int) -> bool:
        return all(status(each) is Status.PASSED for each in lengths)

    if length == 0:
        return f"There are no elements when {name} is 0."
    for tile in _TILES:
        above = length - length % tile + tile
        if length % tile and tile <= max(256, size.typical) and passes(above, above + tile, above + 2 * tile):
            if status(length + 2 * tile) is Status.FAILED:
                return f"It passes when {name} is a multiple of {tile}: look at the last, partial tile."
            break
    power = 1 << length.bit_length()
    if length > 2 and passes(power, 2 * power) and status(power + power // 2) is Status.FAILED:
        return f"It passes when {name} is a power of two: look at the lanes past the end."
    if passes(length + 1):
        return f"It passes with {name}={length + 1}."
    below = (each for step in (1, *_TILES) if (each := (length - 1) // step * step))
    last = next((each for each in below if status(each) in (Status.PASSED, Status.FAILED)), None)
    if last and passes(last):
        return f"It passes with {name}={last}: look for a second block, or a path that only larger sizes take."
    return None
