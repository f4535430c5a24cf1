"""Context managers and decorators that change a setting for part of a test."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from devtest.cases.marks import Decorated


@contextlib.contextmanager
def freeze_rng_state() -> Iterator[None]:
    """Puts torch's random streams back afterwards, so that the same numbers are drawn again."""
    # Reading a GPU's state starts CUDA, which only a test that is already there should pay for.
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with _outside_transforms():
        on_cpu, on_gpus = torch.get_rng_state(), [torch.cuda.get_rng_state(gpu) for gpu in gpus]
    try:
        yield
    finally:
        with _outside_transforms():
            torch.set_rng_state(on_cpu)
            torch.cuda.set_rng_state_all(on_gpus)
        if not gpus and torch.cuda.is_initialized():
            # The block started CUDA, so its streams were at their beginnings.
            for generator in torch.cuda.default_generators:
                generator.manual_seed(generator.initial_seed())


@contextlib.contextmanager
def _outside_transforms() -> Iterator[None]:
    """A generator's state is a real tensor, which a dispatch mode or `torch.func` would replace with its own kind."""
    with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        yield


@contextlib.contextmanager
def set_default_dtype(dtype: torch.dtype) -> Iterator[None]:
    """Makes `dtype` torch's default inside a block."""
    was = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(was)


class DeterministicGuard(contextlib.ContextDecorator):
    """Sets `torch.use_deterministic_algorithms` for a block.

    Args:
        deterministic: Whether operators must be deterministic.
        warn_only: Whether one that cannot be warns, instead of raising.
        fill_uninitialized_memory: Whether `torch.empty` and the like fill their memory in that mode.
    """

    def __init__(self, deterministic: bool, *, warn_only: bool = False, fill_uninitialized_memory: bool = True) -> None:
        self._wanted = deterministic, warn_only, fill_uninitialized_memory
        self._replaced: list[tuple[bool, bool, bool]] = []

    def __enter__(self) -> None:
        self._replaced.append(_swap_determinism(*self._wanted))

    def __exit__(self, *_: object) -> None:
        _swap_determinism(*self._replaced.pop())


def _swap_determinism(mode: bool, warn_only: bool, fill: bool) -> tuple[bool, bool, bool]:
    module: Any = torch.utils.deterministic
    was = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    was_filling = module.fill_uninitialized_memory
    torch.use_deterministic_algorithms(mode, warn_only=warn_only)
    module.fill_uninitialized_memory = fill
    return *was, was_filling


@contextlib.contextmanager
def _ignoring_warnings() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"):
        yield


def suppress_warnings(test: Decorated) -> Decorated:
    """Hides Python's warnings while `test` runs."""
    return _ignoring_warnings()(test)
