"""Each size in turn at 0, at 1, and around common tiles, with the others small so that a large one costs little."""

import itertools
from collections.abc import Iterator

from devtest.checker.call import Call
from devtest.operators.declaration import Declaration
from devtest.operators.sizes import shrinking
from devtest.operators.sizes.choices import Sizes, describe
from devtest.operators.sizes.search import CHEAP, SizeSearch, Status, Verdict
from devtest.operators.tester import Aspect, Tester

# Odd lengths take the scalar path. Those that are multiples of 4, 8 or 64 take a vector path, and still end in a
# partial tile. Whole tiles show a remainder of 0 that is taken for none.
_LENGTHS = (1, 2, 3, 5, 6, 12, 16, 17, 24, 31, 32, 33, 48, 64, 65, 100, 127, 128, 129, 192, 256, 257, 320)
_LONG_LENGTHS: tuple[int, ...] = (513, 768, 1024, 1025, 2056, 4097)
_FEWER_LONG_LENGTHS: tuple[int, ...] = (1024, 4097)
# With every length long at once, as an autotuner's other configurations need.
_DIAGONAL = ((1, 0), (33, 4), (136, 64), (520, 64))
_MOST_COMBINATIONS = 16


def _run(tester: Tester) -> None:
    __tracebackhide__ = True
    search = tester.sizes
    for verdict in _verdicts(tester):
        if verdict.status is Status.FAILED:
            failure = shrinking.explained(search, verdict)
            raise failure from failure.__cause__
    for verdict in search.verdicts.values():
        if verdict.passed:
            tester.coverage.passed += 1
        elif verdict.status is Status.REFUSED and verdict.failure:
            tester.refuse(describe(verdict.sizes), verdict.failure.__cause__)
    for name, size in tester.declaration.sizes.items():
        valid = (each for each in search.verdicts.values() if each.status is not Status.INVALID)
        if len(size.allowed) > 1 and all(each.sizes[name] == size.typical for each in valid):
            tester.leave_out(f"every other {name}", "the arguments or the reference reject it")
    if large := [describe(each.sizes) for each in search.verdicts.values() if each.status is Status.TOO_LARGE]:
        tester.leave_out(" | ".join(large), "that would take too much memory")


def _verdicts(tester: Tester) -> Iterator[Verdict]:
    """The cheapest first: after a device fault nothing can shrink."""
    search, declaration = tester.sizes, tester.declaration
    yield search.verdict(search.smallest_guess)
    settings = _settings(declaration)
    # Each length meets each of the listed values, without the cost of their product.
    turns = {name: itertools.cycle(settings) for name in declaration.lengths}
    for length, name in itertools.product((*_LENGTHS, 0), declaration.lengths):
        yield search.near(_with_setting(search, next(turns[name]), name, length), name, length)
    for length, step in _DIAGONAL:
        yield from search.around(length, most=4 * CHEAP, step=step)
    # A padded lane shows only on some values, and a tail only in some layouts.
    for sizes, setting in itertools.product(search.right_around(33), settings):
        yield _whole_check(search, {**sizes, **setting})
    for setting in settings[1:]:
        yield search.verdict({**declaration.typical, **setting})
    for name in declaration.lengths:
        yield from _near_the_typical(search, name)
        yield from _long(tester, name, turns[name])


def _settings(declaration: Declaration) -> list[Sizes]:
    """Combinations of the sizes that are listed. Each value of each is in one at least."""
    listed = {name: size.allowed for name, size in declaration.sizes.items() if not size.is_length}
    every = list(itertools.islice(itertools.product(*listed.values()), _MOST_COMBINATIONS + 1))
    if len(every) <= _MOST_COMBINATIONS:
        return [dict(zip(listed, values, strict=True)) for values in every]
    first = {name: values[0] for name, values in listed.items()}
    singles = [{**first, name: value} for name, values in listed.items() for value in values[1:]]
    return [first, *singles, {name: values[-1] for name, values in listed.items()}]


def _with_setting(search: SizeSearch, setting: Sizes, name: str, length: int) -> Sizes:
    sizes = {**search.small, **setting}
    is_cheap = sizes == search.small or search.elements({**sizes, name: length}) <= 4 * CHEAP
    return sizes if is_cheap and search.verdict(sizes).ran else search.small


def _whole_check(search: SizeSearch, sizes: Sizes) -> Verdict:
    quick = search.verdict(sizes)
    return search.verdict(sizes, full=True) if quick.passed else quick


def _near_the_typical(search: SizeSearch, name: str) -> Iterator[Verdict]:
    """A kernel may have a path of its own for the other sizes' typical values."""
    typical = search.declaration.typical
    for length in (0, 1, min(typical[name] // 2 | 1, 37)):
        yield search.near(typical, name, length)
    for length in (max(typical[name] - 1, 1), typical[name] + 1, 2 * typical[name] + 8):
        yield search.near(search.small, name, length)


def _long(tester: Tester, name: str, turns: Iterator[Sizes]) -> Iterator[Verdict]:
    search, longest = tester.sizes, None
    size = tester.declaration.sizes[name]
    greatest = size.greatest
    lengths = _LONG_LENGTHS
    if not search.is_quick({**search.small, name: lengths[-1]}, name):
        lengths = _FEWER_LONG_LENGTHS
        others = [str(each) for each in _LONG_LENGTHS if each not in lengths and size.at_least(each)]
        if others:
            tester.leave_out(f"{name} = {', '.join(others)}", "each call takes too long")
    for length in (*lengths, *filter(None, [greatest])):
        verdict = search.near(_with_setting(search, next(turns), name, length), name, length)
        if verdict.status is Status.TOO_LARGE:
            verdict = search.near(_least(search), name, length)
        yield verdict
        if verdict.passed and search.elements(verdict.sizes) <= 4 * CHEAP and length != greatest:
            longest = verdict.sizes
    # The sums of several blocks are combined wrongly only on some values.
    if longest and search.is_quick(longest, name):
        yield _whole_check(search, longest)
    elif longest:
        tester.leave_out(f"other values and layouts at {describe(longest)}", "each call takes too long")


def _least(search: SizeSearch) -> Sizes:
    sizes = search.small
    for name in search.declaration.lengths:
        if (verdict := search.near(sizes, name, 1)).passed:
            sizes = verdict.sizes
    return sizes


def _why_not(declaration: Declaration, call: Call, device: str) -> str | None:
    return None if any(len(size.allowed) > 1 for size in declaration.sizes.values()) else "no size may vary"


ASPECT = Aspect("sizes", _run, _why_not)
