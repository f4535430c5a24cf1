"""Runs the operator once on guarded memory, and says what it did."""

import contextlib
import time
import types
import unittest
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from devtest.checker import devices
from devtest.checker.allocation import copy_of
from devtest.checker.call import Call, Tensors, as_tensor, leaves, result_names
from devtest.checker.failures import Bug, Finding
from devtest.checker.guards import Guarded
from devtest.checker.layouts import Placement
from devtest.checker.poison import Fill, poison_bits
from devtest.checker.specs import InOut, Input, Workspace
from devtest.settings import UsageError
from devtest.tensors import is_integral

INSIDE, AROUND = "inside", "around"


@dataclass(frozen=True)
class Setup:
    """All about one run but its data."""

    fill: Fill = Fill.NAN
    other_fills: Mapping[tuple[str, str], Fill] = field(default_factory=dict)
    """By argument, and INSIDE or AROUND."""
    layouts: Mapping[str, str] = field(default_factory=dict)
    """For the arguments that do not have their plain one."""
    poison_allocations: bool = False
    delay: float = 0
    """Seconds by which the current stream, and with it the arguments, are late."""

    def __str__(self) -> str:
        words = [f"{name} {layout}" for name, layout in self.layouts.items()]
        words += ["torch.empty poisoned"] * self.poison_allocations + ["a delayed stream"] * bool(self.delay)
        return ", ".join([*words, f"{self.fill.value} as poison"])


@dataclass(frozen=True)
class Outcome:
    outputs: Tensors = field(default_factory=dict)
    """On the CPU."""
    differentiable: tuple[str, ...] = ()
    error: Exception | None = None
    is_fault: bool = False
    damage: Finding | None = None
    """What it did to memory that is not its to write."""
    seconds: float = 0
    outran_delay: bool = False
    """Whether the operator returned while the delayed stream was still waiting."""


def _run_named(label: str, work: Callable[[], Any]) -> Any:
    """Runs `work` under a stack frame called `label`, which is all that is printed if the process crashes."""
    code = (lambda function: function()).__code__.replace(co_name=label, co_qualname=label)
    return types.FunctionType(code, {})(work)


class Bench:
    def __init__(self, call: Call, result_count: int | None) -> None:
        """`result_count` is how many returned values the reference describes; None takes all that are new."""
        self._call, self._result_count = call, result_count
        self._salts = {name: index for index, name in enumerate(call.specs)}
        # Plain runs share their addresses, which shows a result cached by pointer. The others show a stale pointer.
        self._plain = {name: self._allocate(name, spec.plain_layout) for name, spec in call.specs.items()}

    def _allocate(self, name: str, layout: str) -> Guarded:
        return Guarded(self.placement(name, layout), self._call.specs[name].dtype, self._call.device)

    def placement(self, name: str, layout: str) -> Placement:
        return self._call.specs[name].placement(layout, self._salts[name])

    def poison(self, name: str, region: str, setup: Setup) -> int:
        fill = setup.other_fills.get((name, region), setup.fill)
        return poison_bits(self._call.specs[name], fill, self._salts[name])

    def _load(self, inputs: Tensors, setup: Setup) -> dict[str, Guarded]:
        buffers = self._plain | {name: self._allocate(name, layout) for name, layout in setup.layouts.items()}
        for name, buffer in buffers.items():
            inside = inputs[name] if name in inputs else self.poison(name, INSIDE, setup)
            buffer.load(inside, self.poison(name, AROUND, setup))
        return buffers

    def _arguments(self, tensors: Tensors) -> dict[str, Any]:
        forced = {name: None if spec.chosen else spec.name for name, spec in self._call.algorithms.items()}
        return {name: (tensors | forced).get(name, value) for name, value in self._call.arguments.items()}  # type: ignore[operator]

    def arguments(self, inputs: Tensors) -> dict[str, Any]:
        """What the operator gets in a plain run."""
        return self._arguments({name: buffer.tensor() for name, buffer in self._load(inputs, Setup()).items()})

    def run(self, inputs: Tensors, setup: Setup, label: str) -> Outcome:
        call, buffers = self._call, self._load(inputs, setup)
        tensors = {name: buffer.tensor() for name, buffer in buffers.items()}
        staged = self._hold_back(buffers) if setup.delay else {}
        # Waiting on both sides keeps a launch on the wrong stream from showing in any run but the delayed one.
        devices.synchronize(call.device)
        try:
            with contextlib.ExitStack() as stack:
                if setup.poison_allocations:
                    stack.enter_context(devices.poisoned_allocations())
                waiting = stack.enter_context(devices.delayed_stream(call.device, setup.delay)) if setup.delay else bool
                for name, contents in staged.items():
                    buffers[name].memory.copy_(contents)
                start = time.perf_counter()
                produced = _run_named(f"devtest check with {label}, {setup}", lambda: self._invoke(tensors))
                outran_delay = waiting()
                devices.synchronize(call.device)
        except (unittest.SkipTest, _Unpaired) as error:
            raise error if isinstance(error, unittest.SkipTest) else UsageError(str(error)) from None
        except Exception as error:
            if devices.is_fault(error, call.device):
                return Outcome(error=error, is_fault=True)
            return Outcome(error=error, damage=self._damage(buffers, tensors, inputs))
        seconds = time.perf_counter() - start
        # A result may be a view of an argument or a buffer that the operator reuses, so it is copied.
        outputs = {
            name: buffers[name].values() if name in buffers else copy_of(tensor)
            for name, tensor in produced.items()
        }
        differentiable = tuple(name for name, tensor in produced.items() if tensor.requires_grad)
        damage = self._damage(buffers, tensors, inputs)
        return Outcome(outputs, differentiable, damage=damage, seconds=seconds, outran_delay=outran_delay)

    def _hold_back(self, buffers: Mapping[str, Guarded]) -> dict[str, torch.Tensor]:
        """Zeroes the inputs, but for possible indices, and returns the contents that the delayed stream will bring."""
        staged = {name: buffer.memory.clone() for name, buffer in buffers.items()}
        for name, spec in self._call.specs.items():
            if isinstance(spec, Input) and (not is_integral(spec.dtype) or (spec.is_free and spec.range[0] <= 0)):
                buffers[name].memory.zero_()
        return staged

    def _invoke(self, tensors: Tensors) -> dict[str, torch.Tensor]:
        call = self._call
        with torch.enable_grad() if call.differentiated else contextlib.nullcontext():
            sources = {name: self._source(name, tensors[name]) for name in call.differentiated}
            returned = self._results(call.op(**self._arguments(tensors)), tensors)
            outputs = {name: tensors[name] for name in call.written}
            outputs.update(zip(result_names(len(returned)), returned, strict=True))
            return outputs | call.backward(outputs, tensors, sources) if call.upstream else outputs

    def _source(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        if name not in self._call.written:
            return tensor.requires_grad_()
        source = tensor.clone().requires_grad_()  # autograd forbids writing to a leaf
        tensor.copy_(source)
        return source

    def _results(self, returned: Any, tensors: Tensors) -> list[torch.Tensor]:
        """The returned values to judge. An argument handed back, or a status code, needs no expectation."""
        items = [item for item in leaves(returned) if as_tensor(item) is not None]
        ours = {tensor.untyped_storage().data_ptr() for tensor in tensors.values()}
        arrays = [item for item in items if getattr(item, "ndim", 0) or isinstance(item, torch.Tensor)]
        new = [item for item in arrays if as_tensor(item).untyped_storage().data_ptr() not in ours]  # type: ignore[union-attr]
        if self._result_count is None:
            return [as_tensor(item) for item in (new if self._call.written else items)]  # type: ignore[misc]
        for chosen in (new, arrays, items):
            if len(chosen) == self._result_count:
                return [as_tensor(item) for item in chosen]  # type: ignore[misc]
        written = f"what {', '.join(self._call.written)} must hold, then " * bool(self._call.written)
        raise _Unpaired(
            f"the operator returned {len(new)} new tensor(s), but the reference describes {self._result_count}. "
            f"It must return {written}one value for each that the operator returns."
        )

    def _damage(self, buffers: Mapping[str, Guarded], tensors: Tensors, inputs: Tensors) -> Finding | None:
        changed = [
            name
            for name in inputs
            if not isinstance(self._call.specs[name], InOut) and not buffers[name].holds(inputs[name])
        ]
        for name, buffer in buffers.items():
            if not buffer.is_seen_as(tensors[name]):
                shapes = f"{buffer.placement.shape} and is now {tuple(tensors[name].shape)}"
                return Finding(Bug.WRONG_SHAPE, f"The operator resized or moved {name}: its shape was {shapes}.")
            if stray := buffer.stray_writes():
                if isinstance(self._call.specs[name], Workspace):
                    return Finding(
                        Bug.WORKSPACE_OVERRUN, f"{stray.count} byte(s) outside {name} were written, {stray.where}."
                    )
                return Finding(
                    Bug.OUT_OF_BOUNDS_WRITE, f"{stray.count} element(s) outside {name} were written, {stray.where}."
                )
        if changed:
            return Finding(
                Bug.CHANGED_INPUT, f"The operator changed {' and '.join(changed)}. If it may, declare that with InOut."
            )
        return None


class _Unpaired(Exception):
    """The operator's results do not pair up with the reference's."""
