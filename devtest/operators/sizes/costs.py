"""Predicts what a check would cost, so that a large size is left out before it exhausts memory or patience."""

import contextlib
import dataclasses
import math
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from devtest.checker.call import Call
from devtest.checker.check import Check
from devtest.checker.execution.executor import Setup
from devtest.checker.execution.harness import Harness
from devtest.checker.results import CheckFailure
from devtest.checker.session import Probe, Session
from devtest.checker.signature.trees import leaves
from devtest.hardware import registry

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
    call = check.call
    if call.differentiated:
        answers = Harness(call, check.options, check.seed).first.forward_answers
        call = call.with_backward({name: x for name, x in answers.items() if x.is_floating_point() or x.is_complex()})
    counter = _CountElements()  # type: ignore[no-untyped-call]
    with counter:
        Harness(call, check.options, check.seed)
    return counter.count


def call_seconds(check: Check) -> float:
    """The time of a call, with its backward, once it is compiled. An interpreter takes a thousand times the usual."""
    times = [0.0]

    def time_a_call(session: Session) -> None:
        times.append(session.harness.run(session.first, Setup()).seconds)

    with contextlib.suppress(CheckFailure):
        dataclasses.replace(check, probes=[*check.probes, Probe("time", time_a_call)]).run(save=False)
    return times[-1]
