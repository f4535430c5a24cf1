import ctypes

import numpy as np
import pytest
import torch

from devtest import Bug, CheckFailure, InOut, Input, Operator, Output
from devtest.operators.aspects import huge
from devtest.operators.tester import Tester


def by_rows(offset):
    """Doubles x, reading each row at `offset(row, stride)` elements from its start."""

    def op(x):
        x = x if x.stride(1) == 1 else x.contiguous()
        rows = (ctypes.string_at(x.data_ptr() + 4 * offset(row, x.stride(0)), 4 * x.shape[1]) for row in range(len(x)))
        return torch.from_numpy(np.frombuffer(b"".join(rows), np.float32).copy()).view(x.shape) * 2

    return op


def int32(value):
    return ctypes.c_int32(value).value


SIZES = dict(m=range(1, 300), n=[16])


@pytest.mark.parametrize(
    "offset",
    [
        lambda row, stride: int32(row * stride),
        lambda row, stride: row * stride % 2**32,
        lambda row, stride: int32(4 * row * stride) // 4,
    ],
)
def test_an_offset_that_wraps_is_named(declare, finds, offset):
    assert "the rows of x far apart" in finds(declare(by_rows(offset), sizes=SIZES), "huge", Bug.OFFSET_OVERFLOW)


def test_a_wrapped_offset_lands_in_poison(declare, finds):
    assert " is nan, " in finds(declare(by_rows(lambda row, stride: int32(row * stride)), sizes=SIZES), "huge")


def test_offsets_within_a_tile_may_be_32_bits_wide(declare, status):
    op = by_rows(lambda row, stride: row // 128 * 128 * stride + int32(row % 128 * stride))
    assert status(declare(op, sizes=SIZES), "huge") == "passed"


def test_an_ignored_stride_is_not_called_an_overflow(declare, finds):
    assert Bug.OFFSET_OVERFLOW not in finds(declare(by_rows(lambda row, stride: row * 16), sizes=SIZES), "huge")


def test_the_upstream_gradients_rows_are_spread_too(declare, finds):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, dy: by_rows(lambda row, stride: int32(row * stride))(dy))

    operator = declare(lambda x: Double.apply(x), sizes=SIZES, spec=dict(requires_grad=True))
    assert "upstream" in finds(operator, "huge", Bug.OFFSET_OVERFLOW)


@pytest.mark.parametrize("axis", [0, 1])
def test_each_axis_goes_past_a_grids_limit(declare, finds, axis):
    message = finds(declare(lambda x: x * (2 + (x.shape[axis] > 65535))), "huge")
    assert f"It passes with {'mn'[axis]}=65535" in message


def test_a_limit_that_is_refused_is_tried_from_below(declare, finds):
    def op(x):
        if x.shape[1] > 20000:
            raise ValueError("too long")
        return x * (2 + (x.shape[1] > 12288))

    assert "n=12289" in finds(declare(op), "huge")


LIMIT = 2**16


def at_real_size(operator):
    """With 2^16 elements in the place of 2^31."""
    tester = Tester(operator.declaration, "cpu", torch.float32, seed=1)
    huge.real_size(tester, LIMIT + LIMIT // 32)
    return str(tester.coverage)


def wraps(tensor):
    return tensor.flatten()[torch.arange(tensor.numel()) % LIMIT].view(tensor.shape)


class WrapsInBackward(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, dy: wraps(dy))


def scaled_softmax(x, w, rows):
    return x.view(rows, -1).softmax(1) * w


def batched(op):
    return Operator(
        op,
        scaled_softmax,
        lambda n, m: dict(x=Input((m, n), requires_grad=True), w=Input((n,), requires_grad=True), rows=m),
        sizes=dict(n=16, m=4),
    )


def test_real_size_finds_the_batch_and_judges_slices():
    shapes = []
    assert at_real_size(batched(lambda x, w, rows: shapes.append(x.shape) or scaled_softmax(x, w, rows))) == "passed"
    assert shapes[-1][1] == 16
    assert shapes[-1].numel() > LIMIT


@pytest.mark.parametrize("fault", [wraps, WrapsInBackward.apply])
def test_real_size_finds_an_offset_that_wraps(fault):
    with pytest.raises(CheckFailure, match=Bug.OFFSET_OVERFLOW):
        at_real_size(batched(lambda x, w, rows: scaled_softmax(fault(x), w, rows)))


def test_real_size_with_arguments_that_are_written():
    def declare(read):
        def op(x, out):
            out.copy_(read(x).sum(1))
            x.mul_(2)

        return Operator(
            op, lambda x: (x * 2, x.sum(1)), lambda m: dict(x=InOut((m, 16)), out=Output((m,))), sizes=dict(m=4)
        )

    assert at_real_size(declare(lambda x: x)) == "passed"
    with pytest.raises(CheckFailure, match=Bug.OFFSET_OVERFLOW):
        at_real_size(declare(wraps))


def test_real_size_points_indices_at_the_end_of_their_table():
    def declare(offset):
        return Operator(
            lambda table, index: table.flatten()[offset(index[:, None] * 16 + torch.arange(16))],
            lambda table, index: table[index],
            lambda m, rows: dict(table=Input((rows, 16)), index=Input((m,), torch.int64, low=0, high=rows)),
            sizes=dict(m=8, rows=32),
        )

    assert at_real_size(declare(lambda offsets: offsets)) == "passed"
    with pytest.raises(CheckFailure, match=Bug.OFFSET_OVERFLOW):
        at_real_size(declare(lambda offsets: offsets % LIMIT))


def test_real_size_grows_the_outermost_axis():
    shapes = []
    operator = Operator(
        lambda x: shapes.append(x.shape) or x * 2,
        lambda x: x * 2,
        lambda n, m: dict(x=Input((m, n))),
        sizes=dict(n=16, m=4),
    )
    assert at_real_size(operator) == "passed"
    assert [shape[1] for shape in shapes if shape.numel() > LIMIT] == [16]


def test_rows_are_spread_behind_a_short_first_axis(finds):
    operator = Operator(
        lambda x: torch.stack([by_rows(lambda row, stride: int32(row * stride))(half) for half in x]),
        lambda x: x * 2,
        lambda m: dict(x=Input((2, m, 16))),
        sizes=dict(m=range(1, 300)),
    )
    finds(operator, "huge", Bug.OFFSET_OVERFLOW)


def test_real_size_says_what_it_left_out(declare, monkeypatch):
    def scan(x):
        return x.cumsum(0).cumsum(1)

    assert "since no size is a batch" in at_real_size(declare(scan, scan))
    monkeypatch.setattr(huge.costs, "free_bytes", lambda device: 1000)
    assert "GiB are free" in at_real_size(declare(lambda x: x * 2))
