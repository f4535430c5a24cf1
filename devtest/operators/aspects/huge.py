"""Offsets past 2^31 elements, and more than 65,535 along each axis, at a small cost."""

from collections.abc import Sequence

import torch

from devtest.checker.check import Check
from devtest.checker.memory.layouts import UNUSUAL
from devtest.checker.results import Bug, CheckFailure
from devtest.hardware import sanitizers
from devtest.operators import wrapping
from devtest.operators.confirmation import IMPRECISE
from devtest.operators.memory import placing
from devtest.operators.memory.address_range import Unavailable
from devtest.operators.sizes import batching, costs, shrinking
from devtest.operators.sizes.choices import Sizes, describe
from devtest.operators.sizes.search import Status
from devtest.operators.tester import Aspect, Tester

_PAST_A_GRID = 2**16 + 1
_MOST_PYTHON_CALLS = 2**22  # a few seconds
# So many that a tile of 128 rows spans less than 2^31 elements. A kernel may fairly index within a tile in 32 bits.
_FAR_ROWS = 264
_REAL_ELEMENTS = 2**31 + 2**26
_REAL = "a tensor of more than 2^31 elements"
_PERIOD = 67
_ADVICE = "Widen the index to 64 bits before it is multiplied by a stride."


def _run(tester: Tester) -> None:
    __tracebackhide__ = True
    if sanitizers.active():
        tester.leave_out("all of it", f"{sanitizers.active()} would take too long")
        return
    for name in tester.declaration.lengths:
        _long_axis(tester, name)
    if tester.device.type in placing.DEVICES:
        try:
            _far_rows(tester)
        except Unavailable as error:
            tester.leave_out("rows far apart", str(error))
    if tester.device.type != "cpu":
        real_size(tester, _REAL_ELEMENTS)


def _long_axis(tester: Tester, name: str) -> None:
    __tracebackhide__ = True
    search, size = tester.sizes, tester.declaration.sizes[name]
    # An operator that sets a limit is also tried below it.
    for length in filter(size.at_least, (_PAST_A_GRID, 2**15 + 1, 2**14 + 1, 2**13 + 1)):
        if search.python_calls({**search.small, name: length}, name) > _MOST_PYTHON_CALLS:
            tester.leave_out(f"{name}={length}", "a call would take too long")
            return
        verdict = search.near(search.small, name, length)
        if verdict.status is Status.FAILED:
            failure = shrinking.explained(search, verdict)
            raise failure from failure.__cause__
        if verdict.passed:
            tester.coverage.passed += 1
            return
        if verdict.failure:
            tester.refuse(f"{name}={length}", verdict.failure.__cause__)
        elif verdict.status is Status.TOO_LARGE:
            tester.leave_out(f"{name}={length}", "that would take too much memory")


def _far_rows(tester: Tester) -> None:
    __tracebackhide__ = True
    call = tester.check_at(tester.sizes.small).call
    names = [
        name for name, spec in wrapping.tensors_of(call).items() if {"padded", "strided"} & {*(spec.layouts or UNUSUAL)}
    ]
    for name in [*names, *([None] if call.differentiated else [])]:
        check = tester.check_at(_with_many_rows(tester, name))
        what = f"the rows of {name or 'the upstream gradient'} far apart"
        if name and (name not in check.call.specs or _row_axis(check.call.specs[name].shape) is None):
            continue
        # With modest gaps first, so that a kernel which ignores the stride is not accused of overflowing it.
        if tester.attempt(what.replace("far ", ""), _spread(check, name, is_far=False)):
            _blame_the_offset(tester, what, _spread(check, name, is_far=True))


def _blame_the_offset(tester: Tester, what: str, check: Check) -> None:
    __tracebackhide__ = True
    try:
        tester.attempt(what, check, excused=IMPRECISE)
    except CheckFailure as failure:
        if isinstance(failure.__cause__, Unavailable):
            raise failure.__cause__ from None
        if failure.kind is not Bug.EXCEPTION:
            wrapping.rename(failure, Bug.OFFSET_OVERFLOW, f"It is wrong only past 2^31 elements. {_ADVICE}")
        raise


def _row_axis(shape: Sequence[int]) -> int | None:
    """The first axis that has three rows, unless that is the last."""
    return next((axis for axis, length in enumerate(shape[:-1]) if length >= 3 and 0 not in shape), None)


def _with_many_rows(tester: Tester, name: str | None) -> Sizes:
    """Sizes at which this tensor, or else the first, has many rows, on as early an axis as can be."""
    search, by_axis = tester.sizes, dict[int, Sizes]()
    for length in tester.declaration.lengths:
        if (verdict := search.near(search.small, length, _FAR_ROWS)).passed:
            specs = tester.check_at(verdict.sizes).call.specs
            spec = specs.get(name or next(iter(specs), ""))
            if spec and (axis := _row_axis(spec.shape)) is not None and spec.shape[axis] >= _FAR_ROWS:
                by_axis.setdefault(axis, verdict.sizes)
    return by_axis[min(by_axis)] if by_axis else search.small


def _spread(check: Check, name: str | None, is_far: bool) -> Check:
    """Spreads the rows of one argument or, if there is no name, of the gradients that flow into the results."""

    def spread(tensor: torch.Tensor) -> torch.Tensor:
        if (axis := _row_axis(tensor.shape)) is None:
            return tensor
        row = tensor.numel() // tensor.shape[axis]
        stride = placing.stride_to_overflow(tensor.shape[axis]) if is_far else 0
        return placing.with_row_stride(tensor, axis, max(stride, row + 256 + -row % 256))

    def hooked(result: torch.Tensor) -> torch.Tensor:
        if name is None and result.requires_grad:
            result.register_hook(spread)
        return result

    call = check.call
    op = wrapping.on_copies(call, call.op, lambda each, tensor: spread(tensor) if each == name else tensor, hooked)
    return wrapping.with_call(check, op=op)


def real_size(tester: Tester, elements: int) -> None:
    """Repeats a small batch until a tensor has this many elements, and judges rows from all along it."""
    __tracebackhide__ = True
    declaration = tester.declaration
    found = filter(
        None, (batching.find(tester.sizes, declaration.typical, name, _PERIOD) for name in declaration.lengths)
    )
    # Only the outermost: to a kernel that holds a row in one block, millions of columns are no fair input.
    batches = sorted(found, key=lambda batch: min(batch.axes.values()))
    if not batches:
        tester.leave_out(_REAL, "no size is a batch that could be judged on slices")
    for batch in [each for each in batches if not each.indices][:1] + [each for each in batches if each.indices]:
        _repeat(tester, batch, elements)


def _repeat(tester: Tester, batch: batching.Batch, elements: int) -> None:
    __tracebackhide__ = True
    copies = -(-elements // batch.largest)
    if (repeated := batch.repeated(copies)) is None:
        tester.leave_out(_REAL, f"{batch.name} may not be {copies * batch.sizes[batch.name]}")
        return
    free = costs.free_bytes(tester.device)
    # A half more for what the operator allocates inside. A backward pass needs as much again, and a buffer.
    forward = 1.5 * copies * batch.bytes
    if forward > free:
        tester.leave_out(_REAL, f"it needs {forward / 2**30:.0f} GiB, and {free / 2**30:.0f} GiB are free")
        return
    if repeated.call.differentiated and 3 * forward > free:
        tester.leave_out(f"the gradients of {_REAL}", f"they need {3 * forward / 2**30:.0f} GiB")
        repeated = wrapping.frozen(repeated)
    elif tester.dtype == torch.float16 and any(not shape for shape in batch.result_shapes):
        repeated = wrapping.frozen(repeated)  # each row's share of a mean's gradient underflows
    _blame_the_offset(tester, f"{_REAL}: {describe({batch.name: copies * batch.sizes[batch.name]})}", repeated)


ASPECT = Aspect("huge", _run, may_break_device=True)
