import math
import re
import textwrap

import numpy as np
import pytest
import torch
from torch import tensor

from devtest import assert_close
from devtest.compare import engine
from devtest.compare.dense import buffers
from devtest.compare.patterns import find_pattern


def message(actual, expected, **options):
    with pytest.raises(AssertionError) as caught:
        assert_close(actual, expected, **options)
    return str(caught.value)


def test_a_whole_message():
    expected = torch.arange(1.0, 41).view(8, 5)
    actual = expected.clone()
    actual[:4, -1] = tensor([5.5, math.nan, 14, math.inf])
    assert message(actual, expected, msg="in layer 3") == textwrap.dedent("""\
        Tensor-likes are not close!

        Mismatched elements: 4 / 40 (10.0%)
        Compared: float32, shape (8, 5), rtol=1.3e-06, atol=1e-05
        Where: all in the last column
        NaN in actual only: 1, as at index (1, 4): nan for 10.0
        Unmatched infinities: 1, as at index (3, 4): inf for 20.0
        The worst finite mismatches:
           index  actual  expected  abs error  rel error      ulps
          (2, 4)    14.0      15.0          1     0.0667  1.05e+06
          (0, 4)     5.5       5.0        0.5        0.1  1.05e+06
        The finite values would pass with atol=1, or with rtol=0.1.
        in layer 3""")


def test_integer_distances_are_true():
    assert str(2**64 - 1) in message(tensor([2**63 - 1]), tensor([-(2**63)]))
    text = message(tensor([-(2**63), 0]), tensor([0, 0]))
    assert re.search(rf"\(0,\) +{-(2**63)} +0 +{2**63} ", text)
    assert "(1,)" not in text
    assert "Would pass with atol=3," in message(tensor([4, 1]), tensor([1, 1]))


def test_different_values_never_look_the_same():
    assert "0.10000000149011612" in message(tensor([0.1]), [0.1], rtol=0, atol=0)
    assert "ends in 000000000007" in message(10**5000 + 7, 10**5000)


def test_a_share_is_never_rounded_to_none_or_all():
    few = torch.zeros(2_000_000)
    few[:2] = 1
    assert "2 / 2000000 (0.0001%)" in message(few, torch.zeros(2_000_000))
    assert "(99.9%)" in message(few, torch.ones(2_000_000))


def test_ulps_are_those_of_the_coarser_dtype():
    actual = tensor(1 + 3 * 2**-7, dtype=torch.bfloat16)
    assert "Ulps: 3\n" in message(actual, tensor(1.0), check_dtype=False)


def test_the_worst_relative_error_is_shown_too():
    expected = tensor([1000.0] * 9 + [0.001])
    assert "(9,)" in message(expected + tensor([5.0] * 9 + [0.001]), expected)


def test_every_bad_leaf_is_named():
    text = message({"a": torch.ones(2), "b": [1, 2], "c": 1, "x": 0}, {"a": torch.zeros(2), "b": [1, 3], "c": 1})
    assert all(part in text for part in ("3 items differ", "Item ['a']", "Item ['b'][1]", "Only in actual: ['x']"))
    text = message(list(range(2000)), [-1] * 2000)
    assert "[1009], and 990 more" in text
    assert message([[1]], [[2]]).endswith("item [0][0]")


def test_a_function_rewrites_the_message():
    assert message(1, 2, msg=str.upper).startswith("SCALARS ARE NOT EQUAL")


def test_hints():
    assert "equal_nan=True" in message(tensor([math.nan]), tensor([math.nan]))
    assert "Actual is 0.0 at every mismatch" in message(tensor([1.0, 0, 0, 0]), tensor([1.0, 2, 3, 4]))
    assert "at every mismatch" not in message(tensor([1.0, 0, 0, 9]), tensor([1.0, 2, 3, 4]))
    assert "Outliers allowed: 1" in message(tensor([1, 0, 0]), tensor([1, 2, 3]), outliers=1)
    assert "rtol" not in message(1.0, 0.0).splitlines()[-1]


@pytest.mark.parametrize("step", [1, 1000])
@pytest.mark.parametrize("size", [50_000, 1_200_000])
def test_one_value_at_every_mismatch_of_a_large_tensor(size, step):
    expected = torch.linspace(9, 2, size)
    actual = expected.clone()
    actual[::step] = 0
    assert "Actual is 0.0 at every mismatch" in message(actual, expected)
    actual[-step] = 1
    assert "at every mismatch" not in message(actual, expected)


def mask_of(shape, place):
    mask = np.zeros(shape, bool)
    mask[place] = True
    return mask


@pytest.mark.parametrize(
    ("mask", "pattern"),
    [
        (mask_of((40, 50), np.s_[:, -3:]), "all in the last 3 columns"),
        (mask_of((40, 50), np.s_[0]), "all in the first row"),
        (mask_of((40, 50), np.s_[8:16, 32:]), "all in rows 8 to 15, and in the last 18 columns"),
        (mask_of((40, 50), np.s_[:, [0, -1]]), "all in columns 0 and 49"),
        (mask_of((40, 50), np.s_[:, 1::2]), "all in columns 1 to 49 in steps of 2"),
        (mask_of((40, 40), np.s_[1:]), "all in the last 39 rows"),
        (mask_of((40, 40), np.s_[:, -3:]), "all in the last 3 columns"),
        (mask_of((4, 9, 9), np.s_[2]), "all in index 2 of dimension 0"),
        (mask_of((4, 9, 9), np.s_[:, 5]), "all in row 5 (dimension 1)"),
        (mask_of(1000, np.s_[992:]), "all in the last 8 elements"),
        (mask_of(1000, np.s_[31::32]), "all in elements 31 to 991 in steps of 32"),
        (mask_of((30, 64), np.s_[:, np.arange(64) % 16 >= 12]), "all in columns 12 to 15 of every 16"),
        (mask_of(3000, np.arange(3000) % 128 < 32), "all in elements 0 to 31 of every 128"),
        (~mask_of((30, 40), np.s_[1:-1, 1:-1]), "all on the border"),
        (~mask_of((3, 30, 30), np.s_[:, 2:-2, 2:-2]), "all in a border 2 wide"),
        (np.eye(40, dtype=bool), "all on the diagonal"),
        (np.triu(np.ones((2, 40, 40), bool), 1), "all above the diagonal"),
        (np.tril(np.ones((40, 40), bool)), "all on or below the diagonal"),
        (mask_of(200, np.s_[30:]).reshape(2, 100), "all in flat indices 30 to 199"),
        (mask_of((40, 50), np.s_[:]), None),
        (mask_of((40, 50), np.s_[3, 4]), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_patterns_whatever_the_layout_and_tiling(monkeypatch, mask, pattern):
    assert find_pattern(mask) == find_pattern(torch.from_numpy(mask)) == pattern
    monkeypatch.setattr(buffers, "TILE", 37)
    monkeypatch.setattr(engine, "REGION", 150)
    monkeypatch.setattr(engine, "_JUDGED_WHOLE", 0)
    for order in "CF":
        where = re.search("Where: (.*)", message(mask.astype("f", order), np.zeros(mask.shape, "f")))
        assert (where and where[1]) == pattern


def test_scattered_mismatches_seldom_get_a_pattern():
    rng = np.random.default_rng(0)
    shapes = [(1000,), (30, 30), (4, 8, 50)]
    masks = [rng.random(shape) < count / 1000 for shape in shapes for count in (3, 6, 20, 300) for _ in range(40)]
    assert sum(find_pattern(mask) is not None for mask in masks) < len(masks) * 0.05
