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
    with torch.random.fork_rng(devices=gpus, device_type="cuda"):
        yield


@contextlib.contextmanager
def set_default_dtype(dtype: torch.dtype) -> Iterator[None]:
    was = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(was)


@contextlib.contextmanager
def DeterministicGuard(
    deterministic: bool, *, warn_only: bool = False, fill_uninitialized_memory: bool = True
) -> Iterator[None]:
    """Sets `torch.use_deterministic_algorithms` for a block."""
    module: Any = torch.utils.deterministic

    def put(mode: bool, warn: bool, fill: bool) -> None:
        torch.use_deterministic_algorithms(mode, warn_only=warn)
        module.fill_uninitialized_memory = fill

    was = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    was_filling = module.fill_uninitialized_memory
    put(deterministic, warn_only, fill_uninitialized_memory)
    try:
        yield
    finally:
        put(*was, was_filling)


@contextlib.contextmanager
def _ignoring_warnings() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"):
        yield


def suppress_warnings(test: Decorated) -> Decorated:
    return _ignoring_warnings()(test)
