"""A dtype that was not declared raises, or is right. It is never read as if it were another."""

import dataclasses
from collections.abc import Sequence

import torch

from devtest.checker.call import Call
from devtest.checker.check import Check
from devtest.checker.results import Bug
from devtest.operators import triton_interpreter, wrapping
from devtest.operators.confirmation import IMPRECISE
from devtest.operators.declaration import Declaration, takes_dtype
from devtest.operators.tester import Aspect, Tester
from devtest.tensors import is_integral
from devtest.tensors.formats import dtype_name

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_INTEGERS = (torch.int16, torch.int32, torch.int64)
_COMPLEX = (torch.complex64, torch.complex128)


def _undeclared(declared: Sequence[torch.dtype], dtype: torch.dtype) -> list[torch.dtype]:
    kin = _INTEGERS if is_integral(dtype) else _COMPLEX if dtype.is_complex else _FLOATS
    return [each for each in kin if each not in declared]


def _run(tester: Tester) -> None:
    __tracebackhide__ = True
    sizes = tester.sizes.right_around(33)[0]
    for dtype in _undeclared([*tester.declaration.dtypes_on(tester.device), tester.dtype], tester.dtype):
        what = f"the undeclared {dtype_name(dtype)}"
        if dtype == torch.bfloat16 and triton_interpreter.is_in_use():
            tester.leave_out(what, "Triton's interpreter does its arithmetic wrongly")
        elif check := tester.sizes.check_at(sizes, dtype=dtype):
            # No precision was promised in this dtype.
            coarse = torch.bfloat16 if dtype.is_floating_point else None
            options = dataclasses.replace(check.options, compute_dtype=coarse, tolerance=None, returns=coarse and dtype)
            check = _returning(dtype, dataclasses.replace(wrapping.flattened(check), options=options))
            tester.attempt(what, check, any_error_refuses=True, excused=(*IMPRECISE, Bug.WRONG_DTYPE))
    # Here a refusal is a right answer.
    tester.coverage.passed += sum(map(len, tester.coverage.refusals.values()))
    tester.coverage.refusals.clear()


def _returning(dtype: torch.dtype, check: Check) -> Check:
    """Nor was a result's dtype promised, and a wrong one would keep its values from being judged."""

    def cast(result: torch.Tensor) -> torch.Tensor:
        return result.to(dtype) if result.is_floating_point() and dtype.is_floating_point else result

    return wrapping.with_call(check, op=wrapping.on_copies(check.call, check.call.op, lambda _, tensor: tensor, cast))


def _why_not(declaration: Declaration, call: Call, device: str) -> str | None:
    if not takes_dtype(declaration.arguments):
        return "its arguments take no dtype"
    declared = declaration.dtypes_on(device)
    return None if any(_undeclared(declared, dtype) for dtype in declared) else "every dtype is declared"


ASPECT = Aspect("dtypes", _run, _why_not)
