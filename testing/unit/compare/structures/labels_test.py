"""Tables, named tuples and masked values: what names or hides an element counts."""

import collections
import math
import warnings

import numpy as np
import pandas as pd
import pytest
import torch

from devtest import assert_allclose, assert_close
from devtest.compare import assert_equal
from devtest.compare.structures import masked

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
warnings.filterwarnings("ignore", "The PyTorch API of MaskedTensors")  # the tables below make some
every_assertion = pytest.mark.parametrize("assertion", [assert_close, assert_equal, assert_allclose])

Max = collections.namedtuple("Max", "values indices")
Swapped = collections.namedtuple("Swapped", "indices values")


def series(values=(1.0, 2.0), index=("cat", "dog"), **options):
    return pd.Series(values, index, **options)


def by_levels(*names):
    return pd.Series([1.0], pd.MultiIndex.from_tuples([(0, 0)], names=names))


def hiding_the_last(values, dtype=torch.float32):
    data = torch.tensor(values, dtype=dtype)
    return torch.masked.masked_tensor(data, torch.arange(len(values)) < len(values) - 1)


@every_assertion
@pytest.mark.parametrize(
    ("actual", "expected", "text"),
    [
        (pd.DataFrame({"a": [1.0], "b": [2.0]}), pd.DataFrame({"b": [1.0], "a": [2.0]}), "'columns'.*'a' != 'b'"),
        (series().to_frame(), series(index=["dog", "cat"]).to_frame(), "'index'.*'cat' != 'dog' at position 0"),
        ([series()], [series(index=["cat", "cow"])], "'dog' != 'cow' at position 1"),
        (series(index=[0.0, 1.0]), series(index=[0.0, 1 + 1e-9]), "'index'"),
        (series(index=["cat", pd.NA]), series(), "'index'"),
        (series(), series([1.0], ["cat"]), "2 and 1"),
        (by_levels("x", "y"), by_levels("y", "x"), "index.names"),
        (pd.DataFrame({"n": [2**60], "x": [1.0]}), pd.DataFrame({"n": [2**60 + 1], "x": [1.0]}), r"\['n'\]"),
        (series([2**60, None], dtype="Int64"), series([2**60 + 1, None], dtype="Int64"), r"\(0,\)"),
        (series([9e-6, None], dtype="Float64"), series([0, None], dtype="Float64"), "float64"),
        (series([1, None], dtype="Int64"), series([1, 2], dtype="Int64"), "masked out"),
        (series(["a", "b"]), series(["a", "c"]), "'b' != 'c'"),
        (Max(1, 2), Swapped(1, 2), "'fields'.*'values' != 'indices'"),
        (torch.zeros(1, dtype=torch.long).max(0), Swapped(torch.tensor(0), torch.tensor(0)), "'fields'"),
        (collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1), "OrderedDict"),
        (collections.OrderedDict(a=1), collections.OrderedDict(b=1), "Missing from actual"),
        (hiding_the_last([1, 2, 3]), hiding_the_last([1, 5, 3]), r"(?s)1 / 3.*\(1,\)"),
        (hiding_the_last([1, 0]), torch.tensor([1.0, 0]), r"\(1,\) is masked out only in actual"),
        (hiding_the_last([1, 0]), [1, 0], "masked out"),
        (np.ma.array([1.0, 0]), np.ma.array([1.0, 0], mask=[0, 1]), "masked out only in expected"),
        (np.ma.array([9e-6, 0], mask=[0, 1]), np.ma.array([0.0, 0], mask=[0, 1]), "float64"),
        (np.array([(9e-6,)], [("x", "f8")]), np.array([(0,)], [("x", "f8")]), "float64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fails(assertion, actual, expected, text):
    with pytest.raises(AssertionError, match=text):
        assertion(actual, expected)


@every_assertion
@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (pd.DataFrame({"a": [1 + 1e-9], "b": ["x"]}), pd.DataFrame({"a": [1.0], "b": ["x"]})),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), pd.DataFrame([[1, 2]], columns=["a", "a"])),
        (pd.DataFrame(), pd.DataFrame()),
        (pd.DataFrame({"a": [1.0], "b": [2.0]}), np.array([[1.0, 2.0]])),
        (series(name="out"), series(name="reference")),
        (series(index=[math.nan, 1]), series(index=[math.nan, 1])),
        (series([1, None], dtype="Int64"), series([1, None], dtype="Int64")),
        (series(), [1, 2]),
        (series([1, None], dtype="Int64"), [1, None]),
        (series(["a", None]), series(["a", None])),
        (pd.Index([1, 2]), pd.RangeIndex(1, 3)),
        (Max(1, 2), (1, 2)),
        (torch.zeros(1).max(0), Max(torch.tensor(0.0), torch.tensor(0))),
        (collections.OrderedDict(a=1, b=2), {"b": 2, "a": 1}),
        (hiding_the_last([1, 2]), hiding_the_last([1, math.nan])),
        (hiding_the_last([1, 2], torch.half), hiding_the_last([1.001, 7], torch.half)),
        (hiding_the_last([1, 2]), np.ma.array([1, 9], "f", mask=[0, 1])),
        (hiding_the_last([1, 2])[:1], [1]),
        (hiding_the_last([1, 2]).to_sparse(), hiding_the_last([1, 3]).to_sparse()),
        (hiding_the_last([1, 2]).sum(), torch.tensor(1.0)),
        (np.ma.array([100.0001, 0], "f", mask=[0, 1]), np.ma.array([100, 5], "f", mask=[0, 1])),
    ],
)
def test_passes(assertion, actual, expected):
    assertion(actual, expected)


def test_the_order_of_a_state_dict_means_nothing():
    state = torch.nn.Linear(2, 2).state_dict()
    assert_close(state, collections.OrderedDict(reversed(state.items())))


def test_a_large_masked_tensor_is_filled_region_by_region(monkeypatch):
    monkeypatch.setattr(masked, "COPIED_REGION", 2)
    monkeypatch.setattr("devtest.compare.engine.COPIED_REGION", 2)
    assert_close(hiding_the_last([1, 2, 3, 4, 5]), hiding_the_last([1, 2, 3, 4, 9]))
    with pytest.raises(AssertionError, match=r"(?s)1 / 5.*\(3,\)"):
        assert_close(hiding_the_last([1, 2, 3, 4, 5]), hiding_the_last([1, 2, 3, 0, 9]))
