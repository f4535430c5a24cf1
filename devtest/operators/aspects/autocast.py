"""Under autocast the operator agrees with the plain call, to 16 bits. The backward runs outside, as in training."""

import dataclasses
from typing import Any

import torch

from devtest.checker.call import Call
from devtest.checker.signature.trees import leaves
from devtest.operators import triton_interpreter, wrapping
from devtest.operators.confirmation import IMPRECISE
from devtest.operators.declaration import Declaration
from devtest.operators.tester import Aspect, Tester

_SHORT = (torch.float16, torch.bfloat16)


def _run(tester: Tester) -> None:
    __tracebackhide__ = True
    check = tester.check_at(tester.sizes.right_around(33)[0])
    short = tester.dtype if tester.dtype in _SHORT else torch.get_autocast_dtype(tester.device.type)
    if short == torch.bfloat16 != tester.dtype and triton_interpreter.is_in_use():
        short = torch.float16
    plain_dtypes: list[torch.dtype | None] = []

    def plain(**arguments: Any) -> Any:
        returned = check.call.op(**arguments)
        plain_dtypes[:] = [each.dtype if torch.is_tensor(each) else None for each in leaves(returned)]
        return returned

    def autocast(**arguments: Any) -> list[Any]:
        with torch.autocast(tester.device.type, short):
            returned = leaves(check.call.op(**arguments))
        # Which dtype a result has under autocast is the operator's choice.
        return [each.to(dtype) if dtype else each for each, dtype in zip(returned, plain_dtypes, strict=True)]

    wrapping.with_call(check, op=plain).run()
    options = dataclasses.replace(check.options, compute_dtype=short, tolerance=None)
    under_autocast = dataclasses.replace(wrapping.with_call(check, op=autocast), options=options)
    tester.attempt(f"autocast to {short}", under_autocast, excused=IMPRECISE)


def _why_not(declaration: Declaration, call: Call, device: str) -> str | None:
    if not torch.amp.is_autocast_available(device):
        return f"{device} has no autocast"
    is_cast = any(spec.dtype in (torch.float32, *_SHORT) for spec in call.inputs.values())
    return None if is_cast else "autocast leaves these dtypes alone"


ASPECT = Aspect("autocast", _run, _why_not)
