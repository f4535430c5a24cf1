import pytest
import torch
from hypothesis import strategies

from devtest import Bug, Checker, CheckFailure, Input, UsageError
from devtest.checker.sweep import tile_edges


def matrix(m, n):
    return {"x": Input((m, n), layouts=["contiguous"], dist="normal")}


def wrong_when(condition):
    return Checker(lambda x: x + float(condition(*x.shape)), lambda x: x)


def test_tile_edges():
    assert tile_edges(range(20, 100)) == [20, 21, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 95, 96, 97, 99]
    assert tile_edges(range(8, 100, 8)) == [8, 16, 24, 32, 40, 48, 56, 64, 72, 88, 96]


@pytest.mark.parametrize(
    ("condition", "smallest"),
    [
        (lambda m, n: n > 700, "m=1, n=701"),
        (lambda m, n: m > 2 and n > 64 and n % 64 != 0, "m=3, n=65"),
        (lambda m, n: n > 100 and n % 128 == 1, "m=1, n=129"),
        (lambda m, n: n % 256 == 0, "m=1, n=256"),
    ],
)
@pytest.mark.parametrize("seed", [1, 2])
def test_a_failure_shrinks_to_the_smallest_shape(condition, smallest, seed, tmp_path, use_settings):
    use_settings(seed=seed, output_dir=tmp_path)
    with pytest.raises(CheckFailure, match=f"the smallest that fails is {smallest}$") as caught:
        wrong_when(condition).sweep(matrix, m=range(1, 9), n=range(1, 2000))
    assert list(tmp_path.iterdir()) == [caught.value.folder]


def test_a_correct_operator_passes_the_same_shapes_each_time():
    def shapes():
        seen = set()
        passed = wrong_when(lambda *shape: bool(seen.add(shape))).sweep(matrix, m=[3, 1], n=range(500), examples=12)
        assert passed == len(seen) >= 10
        return seen

    assert shapes() == shapes() >= {(3, 0), (1, 499)}


def test_a_size_may_be_a_strategy_and_a_combination_may_be_declined():
    def arguments(m, n):
        return matrix(m, n) if m != n else None

    with pytest.raises(CheckFailure, match=r"m=[12], n=10$"):
        wrong_when(lambda m, n: n >= 10 or m == n).sweep(arguments, m=range(1, 3), n=strategies.integers(1, 50))


def test_a_shape_with_nothing_to_check_is_passed_over():
    checker = Checker(lambda x: x / (x.numel() - 1), lambda x: x * 0 / 0 if x.numel() == 1 else x / (x.numel() - 1))
    assert checker.sweep(matrix, m=[1], n=range(1, 3)) == 1
    with pytest.raises(UsageError, match="could not fail"):
        checker.sweep(matrix, m=[1], n=[1])


def test_a_device_fault_ends_the_sweep():
    calls = []

    def op(x):
        calls.append(x.shape)
        if x.numel() > 20:
            raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")
        return x

    with pytest.raises(CheckFailure) as caught:
        Checker(op, lambda x: x).sweep(matrix, m=[1], n=range(1, 99))
    assert caught.value.kind is Bug.DEVICE_FAULT and [shape for shape in calls if shape[1] > 20] == [calls[-1]]


@pytest.mark.parametrize("sizes", [{}, {"n": (1, 9)}, {"n": range(0)}, {"n": 5}])
def test_bad_sizes_are_refused(sizes):
    with pytest.raises(UsageError, match="range"):
        wrong_when(bool).sweep(matrix, **sizes)


def test_shrinking_goes_on_where_fewer_dropped_terms_look_like_lost_precision():
    with pytest.raises(CheckFailure, match=r"smallest that fails is m=1, n=65$"):
        Checker(lambda x: x[:, :64].sum(1), lambda x: x.sum(1), seed=301).sweep(
            lambda m, n: {"x": Input((m, n))}, m=range(9), n=range(300)
        )
