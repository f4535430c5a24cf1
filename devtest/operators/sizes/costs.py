"""Predicts what a check would cost, so that a large size is left out before it exhausts memory or patience."""

import contextlib
import dataclasses
import itertools
import math
import sys
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from devtest.checker.call import Call
from devtest.checker.check import Check
from devtest.checker.execution.executor import Invoke, Setup
from devtest.checker.execution.harness import Harness
from devtest.checker.results import CheckFailure
from devtest.checker.session import Probe, Session
from devtest.checker.signature.trees import leaves
from devtest.hardware import registry
from devtest.settings import UsageError
from devtest.tensors import is_integral

# Calling a torch operator takes about as long as making this many elements.
_CALL = 2**10


def elements(call: Call) -> int:
    return sum(math.prod(spec.shape) for spec in call.specs.values())


def free_bytes(device: torch.device) -> float:
    """Infinite if nobody knows."""
    backend = registry.backends().get(device.type)
    free = backend.free_memory() if backend else None
    return math.inf if free is None else free


class _CountElements(TorchDispatchMode):
    count = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        made = [] if func.is_view or func._schema.is_mutable else leaves(result)
        self.count += _CALL + sum(tensor.numel() for tensor in made if isinstance(tensor, torch.Tensor))
        return result


def reference_work(check: Check) -> int:
    """How many elements the reference makes on its way, forward and backward. It bounds both memory and time."""
    call, counter = check.call, _CountElements()  # type: ignore[no-untyped-call]
    with contextlib.suppress(UsageError):  # the check itself will say whether its sizes are valid
        if call.differentiated:
            answers = Harness(call, check.options, check.seed).first.forward_answers
            call = call.with_backward({name: x for name, x in answers.items() if not is_integral(x.dtype)})
        with counter:
            Harness(call, check.options, check.seed)
    return counter.count


def python_calls(check: Check) -> int:
    """How many functions Python calls for one call of the operator and its backward, once that is compiled.

    Only an interpreter or a loop in Python makes an operator slow at the sizes that fit in memory. Unlike a time,
    this count is the same on every machine, and so are the sizes that are tried.
    """
    events = itertools.count()

    def counted(invoke: Invoke, _: object) -> dict[str, torch.Tensor]:
        sys.setprofile(lambda frame, event, argument: event == "call" and next(events))
        try:
            return invoke()
        finally:
            sys.setprofile(None)

    def count(session: Session) -> None:
        session.harness.run(session.first, Setup(wrapper=counted, guards_allocations=False))

    if sys.getprofile() is None:
        with contextlib.suppress(CheckFailure):
            dataclasses.replace(check, probes=[*check.probes, Probe("count", count)]).run(save=False)
    return next(events)
