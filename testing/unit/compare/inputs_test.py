"""Unusual tensors, and unusual states of the process."""

import dataclasses
import gc
import itertools
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map_only

import devtest
from devtest import assert_close, get_all_dtypes, get_all_qint_dtypes, make_non_contiguous, make_tensor
from devtest.compare import assert_equal, engine
from devtest.compare.rule import Rule

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SIZES = [6, 3000, 20_000, 600_000]


def failure(actual, expected, **options):
    with pytest.raises(AssertionError) as caught:
        assert_close(actual, expected, **options)
    return str(caught.value)


def check_tells_apart(disguise, size, dtype=torch.float32):
    expected = make_tensor(size, dtype=dtype, device="cpu")
    spoiled = expected.clone()
    spoiled[size // 2] += 1
    assert_close(disguise(expected.clone()), disguise(expected))
    assert_close(disguise(expected.clone()), expected)
    assert f"Mismatched elements: 1 / {size}" in failure(disguise(spoiled), disguise(expected))


class Subclass(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    """A tensor with no memory of its own."""

    def __new__(cls, inner):
        wrapper = cls._make_wrapper_subclass(cls, inner.shape, inner.stride(), dtype=inner.dtype)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda wrapper: wrapper.inner, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, cls, function(*args, **kwargs))


DISGUISES = {
    "requires_grad": lambda x: x.clone().requires_grad_() * 1,
    "parameter": torch.nn.Parameter,
    "inference": torch.inference_mode()(torch.clone),
    "negated": lambda x: torch._neg_view(-x),
    "conjugated": lambda x: x.conj().resolve_conj().conj(),
    "gaps": make_non_contiguous,
    "offset": lambda x: torch.cat([x[:1], x])[1:],
    "subclass": lambda x: x.as_subclass(Subclass),
    "wrapper": Wrapper,
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64], ids=str)
@pytest.mark.parametrize("disguise", DISGUISES)
def test_values_are_read_through_any_disguise(disguise, dtype):
    for size in SIZES:
        check_tells_apart(DISGUISES[disguise], size, dtype)


@pytest.mark.parametrize("disguise", ["negated", "gaps", "offset"])
def test_large_integers_in_disguise(disguise):
    check_tells_apart(DISGUISES[disguise], 2**21 + 3, torch.int8)


def test_lazy_bits_count():
    values = torch.tensor([1 + 2j] * 4)
    failure(values.conj(), values)
    failure(values.conj().imag, values.imag)
    assert_close(torch._efficientzerotensor(4)[1:], torch.full((3,), 1e-9))


def test_a_functional_view_shows_later_writes():
    def body(x):
        view = x[1:]
        x.add_(1)
        assert_close(view, torch.full((2,), 2.000001))
        failure(view, torch.ones(2))
        return x

    assert_close(torch.func.functionalize(body)(torch.ones(3)), [2, 2, 2])


def test_lazy_tensors_are_computed_once():
    pytest.importorskip("torch._lazy.ts_backend").init()
    drawn = torch.randn(4, device="lazy")
    assert_close(drawn + 1, 1 + drawn)
    failure(drawn + 1, drawn)
    first, second = torch.split_copy(drawn, 2)
    assert_equal(first, drawn[:2])
    failure(first, second)


def test_fake_tensors_are_refused():
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(2)
    with pytest.raises(TypeError, match="no values"):
        assert_close(fake, fake)


def test_inside_torch_func():
    outside = torch.ones(2**19)

    def loss(x):
        assert_close(x * 1.0000001, torch.ones(3))
        assert "3 / 3" in failure(x * 2, torch.ones(3))
        assert_close(outside, outside)
        return x.sum()

    assert_close(torch.func.grad(loss)(torch.ones(3)), torch.ones(3))


@pytest.mark.parametrize(
    "state", [torch.inference_mode, lambda: torch.device("meta"), lambda: np.errstate(all="raise")]
)
def test_the_state_of_the_process_changes_nothing(state):
    for size in SIZES:
        expected = torch.rand(size)
        expected[:2] = torch.tensor([1e-44, 3e38])
        close, wrong = expected + 1e-7, -expected
        with state():
            assert_close(close, expected)
            assert_equal(expected[2:6], expected[2:6].tolist())
            failure(wrong, expected)
        assert_close(close, expected)


def test_the_default_dtype_changes_nothing():
    torch.set_default_dtype(torch.float16)
    try:
        assert_close(torch.tensor([2**24 + 3]), torch.tensor([2**24 + 2]), rtol=0, atol=1)
        failure(torch.tensor([1.0], dtype=torch.float64), [1.0001])
    finally:
        torch.set_default_dtype(torch.float32)


def test_threads_do_not_share_buffers():
    with ThreadPoolExecutor(4) as pool:
        work = itertools.product([20_000, 150_000, 600_000] * 4, [torch.float32, torch.bfloat16])
        list(pool.map(lambda case: check_tells_apart(torch.clone, *case), work))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
def test_compared_tensors_can_still_be_resized(dtype):
    for size in SIZES:
        actual, expected = torch.ones(size, dtype=dtype), torch.zeros(size, dtype=dtype)
        assert_close(actual, expected, atol=2)
        failure(actual, expected)
        assert len(actual.resize_(2 * size)) == len(expected.resize_(2 * size))


def test_no_tensor_is_kept_alive():
    gc.disable()
    try:
        actual = torch.rand(200_000)
        alive = weakref.ref(actual.untyped_storage())
        try:
            assert_close({"a": actual}, {"a": -actual})
        except AssertionError:
            del actual
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "make",
    [
        lambda: (torch.zeros(2**24, dtype=torch.uint8), torch.arange(2**24).eq(9).byte()),
        lambda: (torch.ones(1).expand(2**12, 2**12), torch.rand(2**12).expand(2**12, -1).T),
        lambda: (np.ones(2**23, ">f4")[::-1], np.zeros(2**23, "f4")),
    ],
    ids=["one wrong byte", "expanded", "reversed and swapped"],
)
def test_scratch_memory_is_a_few_mebibytes(make):
    actual, expected = make()
    tracemalloc.start()  # numpy reports to it
    try:
        failure(actual, expected)
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", get_all_qint_dtypes(), ids=str)
def test_quantized_per_tensor(dtype):
    values = torch.tensor([0, 0.5, 1, 1.5] * 2)
    expected = torch.quantize_per_tensor(values, 0.5, 0, dtype)
    assert_close(torch.quantize_per_tensor(values, 0.5, 0, dtype), expected)
    assert_close(expected, values.tolist())
    assert "6 / 8" in failure(torch.quantize_per_tensor(values / 2, 0.25, 0, dtype), expected)
    assert "is_quantized" in failure(expected, values, check_dtype=False)


@pytest.mark.parametrize("zero_points", [torch.arange(5), torch.arange(5.0)])
def test_quantized_per_channel(monkeypatch, zero_points):
    monkeypatch.setattr(engine, "COPIED_REGION", 4)
    monkeypatch.setattr(engine, "_JUDGED_WHOLE", 0)
    values = torch.rand(3, 5, 2) * 9
    quantized = torch.quantize_per_channel(values, torch.arange(1, 6) / 10, zero_points, 1, torch.quint8)
    assert_close(quantized, quantized.dequantize().tolist(), rtol=0, atol=0)
    failure(quantized, values.tolist())


@pytest.mark.parametrize("dimensions", [32, 64, 70])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64, torch.cfloat], ids=str)
def test_more_dimensions_than_numpy_has(dimensions, dtype):
    shape = (1, 3, *[1] * (dimensions - 3), 2)
    actual, expected = (torch.tensor([1, 1, 1, 1, 1, last], dtype=dtype).view(shape) for last in (2, 1))
    assert_close(actual, expected, rtol=0, atol=1)
    assert_close(actual, actual.tolist())
    assert_equal(actual.view(-1)[-1].view([1] * dimensions), 2)
    for other in (expected, expected.tolist()):
        assert str(tuple(size - 1 for size in shape)) in failure(actual, other)
    failure(*(x.view(-1)[-1].view([1] * dimensions) for x in (actual, expected)))


def test_float4_and_exponent_only_floats():
    def packed(*pairs):
        return torch.tensor(pairs, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)

    assert_close(packed(0x80, 0x21), packed(0x00, 0x21))
    assert_close(packed(0x71), packed(0x61), atol=2)
    assert "(0, 1)     6.0       4.0" in failure(packed(0x71), packed(0x61))
    assert_close(torch.tensor([0.25, 8]).to(torch.float8_e8m0fnu), [0.25, 8])


LAYOUTS = {
    "coo": lambda x: x.to_sparse(),
    "hybrid coo": lambda x: x.to_sparse(1),
    "csr": lambda x: x.to_sparse_csr(),
    "hybrid csr": lambda x: x.to_sparse_csr(dense_dim=1),
    "csc": lambda x: x.to_sparse_csc(),
    "bsr": lambda x: x.to_sparse_bsr((2, 3)),
    "bsc": lambda x: x.to_sparse_bsc((2, 3)),
    "strided": lambda x: x,
}


@pytest.mark.parametrize(("left", "right"), list(itertools.combinations_with_replacement(LAYOUTS, 2)))
def test_sparse_tensors_compare_by_value(left, right):
    dense = torch.zeros(2, 4, 6)
    dense[0, 1, 2], dense[0, 2, 5], dense[1, 3, 0], dense[1, 0, 4] = 1, 2, 3, 4
    moved = dense.clone()
    moved[1, 3, 0], moved[1, 2, 1] = 0, 7
    assert_close(LAYOUTS[left](dense), LAYOUTS[right](dense), check_layout=False)
    message = failure(LAYOUTS[left](moved), LAYOUTS[right](dense), check_layout=False)
    assert all(text in message for text in ("2 / 48", "(1, 3, 0)", "(1, 2, 1)"))


@pytest.mark.parametrize("dtype", [*get_all_dtypes(), torch.float8_e5m2, torch.uint16], ids=str)
def test_order_repeats_and_stored_zeros_are_no_difference(dtype):
    def coo(indices, values):
        return torch.sparse_coo_tensor([indices], torch.tensor(values).to(dtype), (10**15,))

    assert_close(coo([7, 2], [1, 3]), coo([2, 7], [3, 1]))
    assert_close(coo([7, 2, 7, 5], [1, 3, 1, 0]), coo([2, 7], [3, 2]))
    assert_close(coo([7], [0]), coo([], []))
    assert "(7,)" in failure(coo([7, 2], [1, 3]), coo([2], [3]))


@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
def test_nested_tensors(layout):
    def nested(*lengths, values=None):
        values = torch.arange(10.0).view(5, 2) if values is None else values
        return torch.nested.nested_tensor(list(values.split(lengths)), layout=layout)

    assert_close(nested(2, 0, 3), nested(2, 0, 3))
    assert_equal(nested(2, 3), list(nested(2, 3).unbind()))
    assert "[0].shape" in failure(nested(2, 3), nested(3, 2))
    assert "(2, 2, 1)" in failure(nested(2, 0, 3, values=torch.arange(10.0).clamp(max=8).view(5, 2)), nested(2, 0, 3))
    failure(nested(5), torch.arange(10.0).view(1, 5, 2), check_layout=False)


@pytest.mark.parametrize("dtype", get_all_dtypes(), ids=str)
def test_verdicts_are_torchs_away_from_the_edge(dtype):
    def passes(assertion, *arguments, **options):
        try:
            assertion(*arguments, **options)
        except AssertionError:
            return False
        return True

    expected = make_tensor(4, 4, dtype=dtype, device="cpu", low=1, generator=torch.Generator().manual_seed(0))
    actuals = [expected.clone(), expected.T.contiguous().T, expected.to_sparse(), expected[:2], expected.cdouble()]
    actuals += [(expected.cdouble() * (1 + error)).to(dtype) for error in (1e-9, 1e-6, 1e-4, 0.004, 0.5, np.nan)]
    flags = ("equal_nan", "check_dtype", "check_layout", "check_stride")
    for actual, settings in itertools.product(actuals, itertools.product([False, True], repeat=4)):
        for tolerances in ({}, {"rtol": 0.05, "atol": 0.03}):
            options = dict(zip(flags, settings, strict=True), **tolerances)
            theirs = passes(torch.testing.assert_close, actual, expected, **options)
            assert passes(assert_close, actual, expected, **options) == theirs, (actual, options)


def test_distributed_tensors():
    from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, Shard

    # The fake backend opens no connection.
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        mesh = DeviceMesh("cpu", [0, 1])
        ones, zeros = (DTensor.from_local(local, mesh, [Shard(0)]) for local in (torch.ones(2), torch.zeros(2)))
        assert_close([ones], [ones.clone()])
        assert "2 / 2" in failure(ones, zeros)
        assert "placements" in failure(ones, DTensor.from_local(torch.ones(4), mesh, [Replicate()]))
        with pytest.raises(TypeError, match="full_tensor"):
            assert_close(ones, torch.ones(4))
    finally:
        torch.distributed.destroy_process_group()


def test_a_pass_loads_no_more_of_torch_and_nothing_for_failures():
    program = (
        "import sys, torch; before = set(sys.modules); from devtest import assert_close, make_tensor;"
        "assert_close([torch.ones(2)], [torch.ones(2)]);"
        "print([name for name in set(sys.modules) - before if name.startswith('torch') or name.endswith('.messages')])"
    )
    root = Path(devtest.__file__).parent.parent
    assert subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True).strip() == "[]"


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.complex64], ids=str)
def test_a_subnormal_is_no_zero_while_the_cpu_flushes_them(size, dtype):
    expected = torch.zeros(size, dtype=dtype)
    actual, subnormal = expected.clone(), torch.finfo(dtype).smallest_normal / 4
    actual[1] = subnormal
    number = sys.float_info.min / 4
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush")
    try:
        assert f"1 / {size}" in failure(actual, expected, atol=0)
        assert engine.find_mismatches(actual, expected, Rule()).count == 1
        failure([number], [0.0], atol=0)
        assert number * 2 == 0  # the setting is back
    finally:
        torch.set_flush_denormal(False)


def test_times_keep_their_units():
    assert_close(np.array([[1]], "M8[s]"), np.array([[10**9]], "M8[ns]"))
    assert "[0]" in failure(np.array([1], "M8[ns]"), np.array([1], "M8[ps]"))
    failure(np.array(1, "m8[ns]"), np.array(1, "m8[ps]"))
    failure(np.array(["NaT"], "M8[s]"), [None])
    failure(torch.ones(1, 1), [np.array([1], "m8[ns]")])


def test_structured_arrays_need_the_same_fields():
    assert_close(np.zeros(2, [("a", "f4")]), np.zeros(2, [("a", "f4")]))
    assert "('a',) != ('b',)" in failure(np.zeros(2, [("a", "f4")]), np.zeros(2, [("b", "f4")]))


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="no extended precision")
def test_a_long_complex_number_is_not_rounded_to_a_pass():
    one = np.ones(1, np.clongdouble)
    assert_close(one, one.copy())
    with pytest.raises(TypeError, match="real and imag"):
        assert_close(one + 2.0**-60, one, rtol=0, atol=0)


def test_a_list_of_meta_tensors_does_not_match_data():
    failure(torch.ones(1, 2), [torch.ones(2, device="meta")])
    failure(torch.ones(1), [torch.ones((), device="meta")])


def test_a_field_that_was_never_set():
    record = dataclasses.make_dataclass("Record", ["x", ("y", int, dataclasses.field(init=False))])
    assert_close(record(1), record(1))
    filled = record(1)
    filled.y = 2
    assert "['x'] != ['x', 'y']" in failure(record(1), filled)


@pytest.mark.parametrize("flag", [torch.tensor([True, False]), 1e-5, "False"], ids=str)
def test_equal_nan_must_be_a_flag(flag):
    with pytest.raises(ValueError, match="equal_nan"):
        assert_close(1.0, 1.0, equal_nan=flag)
