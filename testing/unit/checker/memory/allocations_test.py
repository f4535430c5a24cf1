import ctypes
import warnings
import weakref

import pytest
import torch

from devtest import Bug, Checker, CheckFailure, Input
from devtest.checker.memory import allocations

X = Input((5, 7), layouts="contiguous")


def poke(tensor, offset):
    ctypes.c_float.from_address(tensor.data_ptr() + 4 * offset).value = 1


def failure_of(op, **options):
    with pytest.raises(CheckFailure) as caught:
        Checker(op, None if "verify" in options else torch.neg).check(X, **options)
    return caught.value


@pytest.mark.parametrize(
    "allocate",
    [
        torch.empty_like,
        torch.zeros_like,
        torch.clone,
        lambda x: x.new_full((5, 7), 1),
        lambda x: torch.empty_strided((5, 7), (1, 5)),
        lambda x: x.double().float(),
        lambda x: x.new_empty(0).resize_(5, 7),
        lambda x: x.new_empty(3).resize_(5, 7),
        lambda x: torch.nn.functional.pad(x[1:], (0, 0, 0, 1)),  # allocates from C++
    ],
)
@pytest.mark.parametrize(("offset", "where"), [(36, "2 past its end"), (-3, "3 before its start")])
def test_every_way_to_allocate_is_guarded(allocate, offset, where):
    def op(x):
        out = allocate(x).copy_(-x)
        poke(out, offset)
        return out

    message = str(failure_of(op))
    assert (
        f"1 element outside result, up to {where}.\nIt allocated that tensor itself at allocations_test.py:" in message
    )


def test_a_buffer_that_is_kept_between_calls_stays_guarded():
    kept = []

    def op(x):
        if kept:
            poke(kept[0], 3)
        kept.append(x.new_zeros(3))
        return -x

    assert "outside a float32 tensor of shape (3,)" in str(failure_of(op))


def test_freed_memory_is_inspected_and_let_go(monkeypatch):
    monkeypatch.setattr(allocations, "_MOST_HELD_BYTES", 2**18)
    blocks, most = [], []
    empty = allocations.empty
    monkeypatch.setattr(allocations, "empty", lambda *args: blocks.append(weakref.ref(x := empty(*args))) or x)

    def op(x):
        poke(x.new_zeros(3), 3)
        for _ in range(50):
            x.new_zeros(3)
        most.append(sum(block() is not None for block in blocks))
        return -x

    assert failure_of(op).kind is Bug.OUT_OF_BOUNDS_WRITE and 0 < max(most) < 8


def test_the_operator_sees_ordinary_tensors_and_a_mode_only_once():
    modes = []

    def op(x):
        out = torch.empty_like(x)
        assert out.storage_offset() == 0 and out.untyped_storage().nbytes() == 140 and out.data_ptr() % 64 == 0
        assert not torch.are_deterministic_algorithms_enabled()
        modes.append(torch._C._len_torch_dispatch_stack())
        return out.copy_(torch.vmap(lambda row: torch.neg(row.clone()))(torch.add(x, 0, out=x.new_empty(0))))

    assert not Checker(op, torch.neg).check(X).skipped
    assert torch.empty(3).untyped_storage().resizable() and sum(modes) == 1


def test_dynamo_compiles_the_operator_and_not_the_guards():
    traced = []

    def op(x):
        out = x.new_empty(0).resize_(5, 7)  # a graph break
        return out.copy_(-x)

    def backend(graph, _):
        traced.extend(node.meta.get("stack_trace") or "" for node in graph.graph.nodes)
        return graph

    with warnings.catch_warnings():
        warnings.filterwarnings("error", message="Dynamo does not know")
        assert Checker(torch.compile(op, backend=backend), torch.neg, probes=[]).check(X).probes
    assert "out.copy_(-x)" in "".join(traced) and "devtest/checker" not in "".join(traced)


def test_a_higher_order_operator_runs():
    class Negate(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: -x)
        setup_context = staticmethod(lambda ctx, inputs, output: None)

    assert Checker(torch.vmap(Negate.apply), torch.neg).check(X).probes


def test_a_tensor_that_grows_keeps_its_values():
    def op(x):
        out = x[0].clone().neg_().resize_(5, 7)
        out[1:] = -x[1:]
        return out

    assert not Checker(op, torch.neg).check(X).skipped


def test_an_operator_that_resizes_a_view_keeps_the_poison():
    def op(x, rows=5):
        x.new_empty(1, 1)[0].resize_(9)
        out = torch.empty_like(x)
        out[:rows] = -x[:rows]
        return out

    assert "it resizes such a tensor" in Checker(op, torch.neg).check(X).skipped[0]
    assert failure_of(lambda x: op(x, rows=4)).kind is Bug.UNWRITTEN_OUTPUT


def test_an_unwritten_result_does_not_get_past_verify():
    def op(x):
        out = torch.empty_like(x)
        out[1:] = -x[1:]
        return out

    failure = failure_of(op, verify=lambda inputs, outputs: outputs["result"][1:] == -inputs["x"][1:])
    assert failure.kind is Bug.UNWRITTEN_OUTPUT


def negate_and_overrun(x: torch.Tensor) -> torch.Tensor:
    out = -x
    if not out.untyped_storage().resizable():  # only where there is a band, to spare the heap
        poke(out, 35)
    return out


@pytest.mark.parametrize(
    "op",
    [negate_and_overrun, torch.library.custom_op("allocations_test::negate", negate_and_overrun, mutates_args=())],
    ids=["function", "custom_op"],
)
def test_a_computed_tensor_is_guarded(op):
    message = str(failure_of(op))
    assert "outside result, up to 1 past its end.\nIt allocated that tensor itself at allocations_test.py:" in message


def test_a_read_past_a_computed_tensor():
    def op(x):
        out = -x
        return out + 0 * ctypes.c_float.from_address(out.data_ptr() + 140).value if is_banded(out) else out

    def is_banded(tensor):
        return not tensor.untyped_storage().resizable()

    assert failure_of(op).kind is Bug.OUT_OF_BOUNDS_READ


def test_an_operator_that_cannot_run_under_a_mode_passes():
    def op(x):
        assert not torch._C._len_torch_dispatch_stack()
        return -x

    assert "under a dispatch mode, AssertionError" in Checker(op, torch.neg).check(X).skipped[0]
