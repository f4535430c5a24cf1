"""Work that must stay in proportion to the input. It is counted, not timed."""

import collections
import difflib
import textwrap

import pytest
import torch

from devtest import TestCase, assert_close
from devtest.compare.structures import sparse, sparse_entries


def message(actual, expected):
    with pytest.raises(AssertionError) as caught:
        assert_close(actual, expected)
    return str(caught.value)


def test_the_message_for_strings():
    assert (
        message("one\nsecond\n", "one\nsecund\n")
        == textwrap.dedent(r"""
        'one\nsecond\n' != 'one\nsecund\n'
        The strings first differ in line 2, column 4 (- actual, + expected):
          one
        - second
        ?    ^
        + secund
        ?    ^
    """).lstrip()
        + "  "
    )
    assert "- a\\r" in message("a\r\n", "a\n")


@pytest.mark.parametrize("compare", [assert_close, TestCase().assertEqual, TestCase().assertExpectedInline])
@pytest.mark.parametrize("separator", ["\n", " "])
def test_difflib_sees_a_bounded_part_of_long_strings(monkeypatch, compare, separator):
    seen, ndiff = [], difflib.ndiff
    monkeypatch.setattr(difflib, "ndiff", lambda *sides: seen.extend(sides) or ndiff(*sides))
    actual, expected = (
        separator.join(f"%{at} = add(%{at - 1}, {step if at >= 5000 else 0})" for at in range(20_000))
        for step in (1, 2)
    )
    with pytest.raises(AssertionError, match=r"(?s)\n- .*add\(%4999, 1\).*\n\+ .*add\(%4999, 2\)") as caught:
        compare(actual, expected)
    assert 0 < sum(len(line) for side in seen for line in side) < len(str(caught.value)) < 5000


def test_a_deque_is_not_indexed():
    class Queue(collections.deque):
        __getitem__ = None

    assert message(Queue([1, 2]), Queue([1, 3])).endswith("[1]")


def test_unsorted_sparse_entries_are_read_a_few_times_each(monkeypatch):
    monkeypatch.setattr(sparse, "COPIED_REGION", 2**10)
    for name, value in {"PART": 2**10, "_KEPT_KEYS": 2**10, "_PAGE": 4}.items():
        monkeypatch.setattr(sparse_entries, name, value)
    read = []
    keys, around = sparse_entries.Entries._keys, sparse_entries._SortedKeys.around
    monkeypatch.setattr(sparse_entries.Entries, "_keys", lambda *args: read.append(len(got := keys(*args))) or got)
    monkeypatch.setattr(
        sparse_entries._SortedKeys, "around", lambda *args: read.append(len((got := around(*args))[0])) or got
    )

    def reads_of_each(count):
        places = torch.randperm(count, generator=torch.Generator().manual_seed(0))
        actual, expected = (
            torch.sparse_coo_tensor(order[None], order.float(), (count,), check_invariants=True)
            for order in (places, places.flip(0))
        )
        actual._values()[places == 77] = 0
        read.clear()
        assert f"1 / {count}" in message(actual, expected)
        return sum(read) / count

    assert reads_of_each(2**15) < 2 * reads_of_each(2**12)
