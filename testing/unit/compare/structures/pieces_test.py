"""Sparse, nested and packed tensors and lists, which are compared piece by piece."""

import collections
import itertools
import math
import tracemalloc
from fractions import Fraction

import pytest
import torch
from torch.profiler import profile

from devtest import assert_close
from devtest.compare import assert_equal, engine
from devtest.compare.dense.reading import SPARSE_LAYOUTS
from devtest.compare.rule import Rule
from devtest.compare.structures import leaves, nested, sparse, sparse_entries, tensors

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_jagged_components_pair_up_however_they_are_stored():
    values, offsets = torch.arange(10.0).view(2, 5), torch.tensor([0, 2, 5])
    jagged = torch.nested.nested_tensor_from_jagged(values, offsets, jagged_dim=2)
    assert_close(jagged, torch.nested.nested_tensor([values[:, :2], values[:, 2:]]), check_layout=False)
    same_memory = torch.nested.nested_tensor([torch.arange(4.0).view(2, 2), torch.arange(4.0, 10).view(2, 3)])
    with pytest.raises(AssertionError, match="5 / 10"):
        assert_close(jagged, same_memory, check_layout=False)


def test_batches_of_components_add_up(monkeypatch):
    monkeypatch.setattr(nested, "COPIED_REGION", 12)
    generator = torch.Generator().manual_seed(0)
    expected = [torch.randn(rows, 2, generator=generator) for rows in (0, 3, 2, 20, 1, 0, 4, 5)]
    actual = [component + torch.randn(component.shape, generator=generator) for component in expected]
    actual[2][1, 0] = actual[7][0, 0] = math.nan
    rule = Rule(0.5, 0.1)
    found = nested.find_nested_mismatches(actual, expected, rule)
    whole = engine.find_mismatches(torch.cat(actual), torch.cat(expected), rule)
    assert (found.count, found.total) == (whole.count, whole.total)
    assert [(group.count, group.example.index) for group in found.specials] == [(2, (2, 1, 0))]
    assert [sample.actual for sample in found.worst] == [sample.actual for sample in whole.worst]
    assert all(actual[sample.index[0]][sample.index[1:]] == sample.actual for sample in found.worst)


def test_advice_covers_numbers_that_no_array_holds():
    # The largest errors are not the furthest past the tolerance.
    expected = [Fraction(10**6 + at) for at in range(6)] + [Fraction(1), Fraction(1000)]
    actual = torch.tensor([10**6 + at + 10_002 for at in range(6)] + [20, 1500])
    with pytest.raises(AssertionError, match="Would pass with atol=500,"):
        assert_close(actual, expected, rtol=0.01, atol=0)


@pytest.mark.parametrize("layout", sorted(SPARSE_LAYOUTS, key=str), ids=str)
@pytest.mark.parametrize("dense_dim", [0, 1])
@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_entries_at_the_same_places_are_compared_where_they_lie(monkeypatch, layout, dense_dim, batch):
    monkeypatch.setattr(sparse_entries, "PART", 3)
    monkeypatch.delattr(sparse, "_windows")
    expected = torch.ones((6, 9, 2)[: 2 + dense_dim])
    expected[2:4] = expected[:, :3] = 0
    expected = expected.expand(*batch, *expected.shape)
    actual, index = expected.clone(), (*(size - 1 for size in batch), *(5, 7, 1)[: 2 + dense_dim])
    actual[index] = 2
    blocks = (2, 3) if layout in (torch.sparse_bsr, torch.sparse_bsc) else None
    pair = [x.to_sparse(layout=layout, blocksize=blocks, dense_dim=dense_dim) for x in (actual, expected)]
    found = sparse.find_sparse_mismatches(*pair, Rule())
    assert (found.count, found.total, found.worst[0].index) == (1, expected.numel(), index)


@pytest.mark.parametrize("repeated", range(5))
def test_entries_that_repeat_at_the_same_places_still_add_up(monkeypatch, repeated):
    monkeypatch.setattr(sparse, "COPIED_REGION", 2)
    monkeypatch.setattr(sparse_entries, "PART", 2)
    columns = sorted([*range(5), repeated])
    for make in (
        lambda values: torch.sparse_coo_tensor([columns], values, (5,)),
        lambda values: torch.sparse_csr_tensor([0, 6], columns, values, (1, 5), check_invariants=False),
    ):
        assert_close(make(torch.eye(6)[repeated]), make(torch.eye(6)[repeated + 1]))
        with pytest.raises(AssertionError, match="1 / 5"):
            assert_close(make(torch.full((6,), 0.75)), make(torch.zeros(6)), rtol=0, atol=1)


def test_a_copy_of_unsorted_entries_is_not_sorted(monkeypatch):
    monkeypatch.delattr(sparse, "_windows")
    actual = shuffled(torch.arange(12.0).view(3, 4))
    assert_close(actual, actual.clone())


def test_the_same_entries_may_add_up_to_a_mismatch():
    opposite = torch.sparse_coo_tensor([[1, 1]], [math.inf, -math.inf], (2,))
    assert "NaN in both" in message(opposite, opposite.clone())
    overflowing = torch.sparse_coo_tensor([[1, 1]], [6e4, 6e4], (2,), dtype=torch.half)
    with pytest.raises(AssertionError, match="Unmatched infinities"):
        assert_close(overflowing, overflowing.float(), check_dtype=False)


def shuffled(dense, sparse_dims=None):
    """Each entry as two halves, in no order."""
    coo = dense.to_sparse(sparse_dims or dense.ndim)
    order = torch.randperm(2 * coo._nnz(), generator=torch.Generator().manual_seed(0)) % coo._nnz()
    return torch.sparse_coo_tensor(coo.indices()[:, order], coo.values()[order] / 2, dense.shape)


STORAGES = {
    "shuffled": shuffled,
    "shuffled rows": lambda x: shuffled(x, 2),
    "shuffled blocks": lambda x: shuffled(x, 1),
    "batched csr": torch.Tensor.to_sparse_csr,
    "hybrid csc": lambda x: x.to_sparse_csc(dense_dim=1),
    "batched bsc": lambda x: x.to_sparse_bsc((2, 3)),
}


@pytest.mark.parametrize("region", [2, 7, 50])
@pytest.mark.parametrize(("left", "right"), list(itertools.combinations_with_replacement(STORAGES, 2)))
def test_windows_of_entries_add_up(monkeypatch, left, right, region):
    monkeypatch.setattr(sparse, "COPIED_REGION", region)
    monkeypatch.setattr(sparse_entries, "PART", 11)
    if region == 7:  # the keys go to a file
        monkeypatch.setattr(sparse_entries, "_KEPT_KEYS", 0)
        monkeypatch.setattr(sparse_entries, "_PAGE", 2)
    expected = torch.arange(1.0, 73).view(3, 4, 6)
    expected[:, :2, :3] = 0
    actual = expected.roll(2, 1) * 2
    actual[:, 2:, 3:] = expected[:, 2:, 3:]
    found = sparse.find_sparse_mismatches(STORAGES[left](actual), STORAGES[right](expected), Rule())
    whole = engine.find_mismatches(actual, expected, Rule())
    assert (found.count, found.total, found.worst[:5]) == (whole.count, whole.total, whole.worst[:5])
    assert sparse.find_sparse_mismatches(STORAGES[left](actual), STORAGES[right](actual), Rule()) is None


def with_holes(values):
    offsets = torch.arange(0, len(values) + 1, 2**13)
    return torch.nested.nested_tensor_from_jagged(values, offsets, offsets.diff() - 1)


PACKS = {
    "jagged": with_holes,
    "coo": torch.Tensor.to_sparse,
    "csr": torch.Tensor.to_sparse_csr,
    "shuffled": shuffled,
    "batched": lambda x: x.view(4, -1, 2).to_sparse_csr(),
    "quint4x2": lambda x: torch.quantize_per_tensor(x, 1, 0, torch.quint4x2),
}


@pytest.mark.parametrize("pack", PACKS.values(), ids=PACKS)
def test_no_allocation_grows_with_the_input(monkeypatch, pack):
    for module in (engine, nested, sparse):
        monkeypatch.setattr(module, "COPIED_REGION", 2**15)
    for name in ("PART", "_KEPT_KEYS"):
        monkeypatch.setattr(sparse_entries, name, 2**14)
    actual, expected = pack(torch.ones(2**17, 2)), pack(torch.full((2**17, 2), 2.0))
    with profile(profile_memory=True) as run, pytest.raises(AssertionError):
        assert_close(actual, expected)
    assert max(event.cpu_memory_usage for event in run.events()) < 2**19
    tracemalloc.start()  # numpy reports to it
    try:
        message(actual, expected)
        assert 0 < tracemalloc.get_traced_memory()[1] < 4 * 2**20
    finally:
        tracemalloc.stop()


def use_regions_of(size, monkeypatch):
    for module in (engine, leaves, sparse, tensors):
        monkeypatch.setattr(module, "COPIED_REGION", size)


def message(actual, expected):
    with pytest.raises(AssertionError) as caught:
        assert_close(actual, expected, check_layout=False)
    return str(caught.value)


PACKINGS = {
    "list": torch.Tensor.tolist,
    "deque": lambda x: collections.deque(x.tolist()),
    "list of tensors": list,
    "list of arrays": lambda x: list(x.numpy()),
    "coo": torch.Tensor.to_sparse,
    "shuffled": shuffled,
    "hybrid": lambda x: x.to_sparse(1),
    "batched csc": torch.Tensor.to_sparse_csc,
}


@pytest.mark.parametrize("region", [3, 11, 40])
@pytest.mark.parametrize("packing", PACKINGS)
def test_regions_of_packed_values_give_the_message_of_a_dense_tensor(monkeypatch, packing, region):
    expected = torch.arange(1.0, 106).view(3, 7, 5)
    expected[:, 2] = 0
    actual = expected.permute(2, 1, 0).contiguous().permute(2, 1, 0)
    use_regions_of(region, monkeypatch)
    assert_close(actual, PACKINGS[packing](expected), check_layout=False)
    actual[..., -1] *= 1 + expected[..., -1]
    assert "last column" in message(actual, expected)
    assert message(actual, PACKINGS[packing](expected)) == message(actual, expected)


@pytest.mark.parametrize("dtype", [torch.quint4x2, torch.quint2x4], ids=str)
def test_quantized_below_a_byte(monkeypatch, dtype):
    monkeypatch.setattr(engine, "COPIED_REGION", 4)
    values = torch.rand(3, 5, 3, generator=torch.Generator().manual_seed(0))
    whole = torch.quantize_per_tensor(values, 0.13, 1, dtype)
    for quantized in (
        whole,
        torch.quantize_per_channel(values, torch.arange(1, 6) / 17, torch.arange(5) / 3, 1, dtype),
    ):
        assert_close(quantized, quantized.dequantize().tolist(), rtol=0, atol=0)
        message(quantized, values.tolist())
    assert_close(whole[0, 1:3].T, whole.dequantize()[0, 1:3].T.tolist(), rtol=0, atol=0)


def test_the_last_region_of_a_list_is_checked_too(monkeypatch):
    use_regions_of(4, monkeypatch)
    assert_close(torch.ones(9), [1] * 8 + [Fraction(1)])
    assert "1 / 9" in message(torch.ones(9), [1] * 8 + [10**30])
    assert "ragged" in message(torch.ones(5, 2), [[1, 1]] * 4 + [[1, 1, 1]])
    assert "shape" in message(torch.ones(8), [1] * 9)


def test_a_long_list_is_read_in_bounded_memory(monkeypatch):
    use_regions_of(2**12, monkeypatch)
    actual, expected = torch.ones(2**18), [1.0] * 2**18
    assert_equal(actual, expected)
    tracemalloc.start()
    try:
        assert_equal(actual, expected)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_an_integer_among_floats_is_not_rounded():
    actual = torch.tensor([2048, 0.1], dtype=torch.float16)
    assert_equal(actual, [2048, 0.1], rtol=0, atol=0)
    with pytest.raises(AssertionError, match="1 / 2"):
        assert_equal(actual, [2049, 0.1], rtol=0, atol=0)
