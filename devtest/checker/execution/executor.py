"""Runs the operator once on guarded memory, and says what it did."""

import contextlib
import time
import types
import unittest
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from devtest.checker.call import Call, Tensors, Unpaired, leaves, results_to_judge
from devtest.checker.elements import same_bits
from devtest.checker.execution import devices
from devtest.checker.memory.guarded import Allocator, Guarded, with_guard_bands
from devtest.checker.memory.layouts import Placement
from devtest.checker.memory.overwrites import find_overwrite
from devtest.checker.memory.poison import Fill, poison_bits
from devtest.checker.memory.recycling import copy_of
from devtest.checker.results import Finding

INSIDE, AROUND = "inside", "around"


Invoke = Callable[[], dict[str, torch.Tensor]]
"""Calls the operator, and its backward pass if there is one. Returns the outputs and gradients by name."""

Wrapper = Callable[[Invoke, Mapping[str, Guarded]], dict[str, torch.Tensor]]
"""Makes the call in its own way, such as on another stream. It also gets the arguments' memory, already loaded."""


def plainly(invoke: Invoke, _: Mapping[str, Guarded]) -> dict[str, torch.Tensor]:
    return invoke()


def with_poisoned_allocations(invoke: Invoke, _: Mapping[str, Guarded]) -> dict[str, torch.Tensor]:
    with devices.poisoned_allocations():
        return invoke()


@dataclass(frozen=True)
class Setup:
    """All about one run but its data."""

    fill: Fill = Fill.NAN
    other_fills: Mapping[tuple[str, str], Fill] = field(default_factory=dict)
    """By argument, and INSIDE or AROUND."""
    layouts: Mapping[str, str] = field(default_factory=dict)
    """For the arguments that do not have their plain one."""
    allocators: Mapping[str, Allocator] = field(default_factory=dict)
    """For the arguments that do not lie between guard bands."""
    wrapper: Wrapper = plainly
    note: str = ""
    """Words for the allocators or the wrapper."""

    def __str__(self) -> str:
        words = [*(f"{name} {layout}" for name, layout in self.layouts.items()), self.note]
        return ", ".join([*filter(None, words), f"{self.fill.value} as poison"])


@dataclass(frozen=True)
class Outcome:
    outputs: Tensors = field(default_factory=dict)
    """Copies, on the call's `data_device`."""
    differentiable: tuple[str, ...] = ()
    error: Exception | None = None
    is_fault: bool = False
    overwrite: Finding | None = None
    """What it did to memory that is not its to write."""
    seconds: float = 0


def _run_named(label: str, work: Callable[[], Any]) -> Any:
    """Runs `work` under a stack frame called `label`, which is all that is printed if the process crashes."""
    code = (lambda function: function()).__code__.replace(co_name=label, co_qualname=label)
    return types.FunctionType(code, {})(work)


def _is_in(tensor: torch.Tensor, given: Any) -> bool:
    """Whether it lies in the memory of an argument, which is the caller's to overwrite."""
    if type(given) not in (torch.Tensor, torch.nn.Parameter) or given.layout != torch.strided:
        return False
    memory = given.untyped_storage()
    return tensor.data_ptr() - memory.data_ptr() in range(memory.nbytes())


def _still_holds(tensor: torch.Tensor, values: torch.Tensor) -> bool:
    try:
        return same_bits(copy_of(tensor, device=values.device), values)
    except RuntimeError:  # CUDA graphs refuse access to a result that they have overwritten
        return False


class Executor:
    def __init__(self, call: Call, result_count: int | None) -> None:
        """`result_count` is how many returned values the reference describes; None takes all that are new."""
        self._call, self._result_count = call, result_count
        self._salts = {name: index for index, name in enumerate(call.specs)}
        # Plain runs share their addresses, which shows a result cached by pointer. The others show a stale pointer.
        self._plain = {name: self._allocate(name, Setup()) for name in call.specs}
        self._first_results: dict[str, tuple[torch.Tensor, torch.Tensor]] | None = None
        """Each tensor that the first run made, and a copy of it."""

    def _allocate(self, name: str, setup: Setup) -> Guarded:
        spec = self._call.specs[name]
        placement = self.placement(name, setup.layouts.get(name, spec.plain_layout))
        return Guarded(placement, spec.dtype, self._call.device, setup.allocators.get(name, with_guard_bands))

    def placement(self, name: str, layout: str) -> Placement:
        return self._call.specs[name].placement(layout, self._salts[name])

    def poison(self, name: str, region: str, setup: Setup) -> int:
        fill = setup.other_fills.get((name, region), setup.fill)
        return poison_bits(self._call.specs[name], fill, self._salts[name])

    def _load(self, inputs: Tensors, setup: Setup) -> dict[str, Guarded]:
        buffers = self._plain | {name: self._allocate(name, setup) for name in {**setup.layouts, **setup.allocators}}
        for name, buffer in buffers.items():
            inside = inputs[name] if name in inputs else self.poison(name, INSIDE, setup)
            buffer.load(inside, self.poison(name, AROUND, setup))
            if name in inputs and name not in self._call.written:
                buffer.remember()
        return buffers

    def _arguments(self, tensors: Tensors) -> dict[str, Any]:
        forced = {name: None if spec.chosen else spec.name for name, spec in self._call.algorithms.items()}
        given = {**tensors, **forced}
        return {name: given.get(name, value) for name, value in self._call.arguments.items()}

    def arguments(self, inputs: Tensors) -> dict[str, Any]:
        """What the operator gets in a plain run."""
        return self._arguments({name: buffer.tensor() for name, buffer in self._load(inputs, Setup()).items()})

    def run(self, inputs: Tensors, setup: Setup, label: str) -> Outcome:
        call, buffers = self._call, self._load(inputs, setup)
        tensors = {name: buffer.tensor() for name, buffer in buffers.items()}
        # Waiting on both sides keeps a launch on the wrong stream from showing in any run but the delayed one.
        devices.synchronize(call.device)
        start = time.perf_counter()
        try:
            produced = _run_named(
                f"devtest check with {label}, {setup}", lambda: setup.wrapper(lambda: self._invoke(tensors), buffers)
            )
            devices.synchronize(call.device)
        except (unittest.SkipTest, Unpaired):
            raise
        except Exception as error:
            if devices.is_fault(error, call.device):
                return Outcome(error=error, is_fault=True)
            return Outcome(error=error, overwrite=find_overwrite(call.specs, buffers, tensors, inputs))
        seconds = time.perf_counter() - start
        # A result may be a view of an argument or a buffer that the operator reuses, so it is copied.
        outputs = {
            name: copy_of(buffers[name].tensor() if name in buffers else tensor, device=call.data_device)
            for name, tensor in produced.items()
        }
        if self._first_results is None:
            given = [*(buffer.memory for buffer in buffers.values()), *leaves(call.plain)]
            made = {name: tensor for name, tensor in produced.items() if not any(_is_in(tensor, x) for x in given)}
            self._first_results = {name: (tensor.detach(), outputs[name]) for name, tensor in made.items()}
        differentiable = tuple(name for name, tensor in produced.items() if tensor.requires_grad)
        overwrite = find_overwrite(call.specs, buffers, tensors, inputs)
        return Outcome(outputs, differentiable, overwrite=overwrite, seconds=seconds)

    def overwritten_results(self) -> list[str]:
        """Those of the first run that later runs have changed."""
        return [name for name, pair in (self._first_results or {}).items() if not _still_holds(*pair)]

    def _invoke(self, tensors: Tensors) -> dict[str, torch.Tensor]:
        call = self._call
        with torch.enable_grad() if call.differentiated else contextlib.nullcontext():
            sources = {name: self._source(name, tensors[name]) for name in call.differentiated}
            returned = results_to_judge(call.op(**self._arguments(tensors)), tensors, call, self._result_count)
            outputs = {name: tensors[name] for name in call.written}
            outputs.update(zip(call.result_names(len(returned)), returned, strict=True))
            return outputs | call.backward(outputs, tensors, sources) if call.upstream else outputs

    def _source(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        if name not in self._call.written:
            return tensor.requires_grad_()
        source = tensor.clone().requires_grad_()  # autograd forbids writing to a leaf
        tensor.copy_(source)
        return source
