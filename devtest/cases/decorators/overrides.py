"""Decorators that change how a test runs or is judged. Each also goes on a class, for all of its tests."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import torch

from devtest.cases.marks import Decorated, Decorator, Marks, mark
from devtest.hardware.backend import tol
from devtest.settings import UsageError


def toleranceOverride(d: Mapping[torch.dtype, tol]) -> Decorator:
    """Raises `assertEqual`'s default tolerances, by the case's dtype.

    Args:
        d: Such as `{torch.half: tol(atol=1e-2, rtol=0)}`.
    """
    # Any pair with these fields: PyTorch has a `tol` of its own.
    _check(d, "{torch.half: tol(atol=1e-2, rtol=0)}", lambda each: each.atol >= 0 and each.rtol >= 0)
    return mark(Marks(tolerances=({dtype: (each.atol, each.rtol) for dtype, each in d.items()},)))


def precisionOverride(d: Mapping[torch.dtype, float]) -> Decorator:
    """Raises `assertEqual`'s default `atol`, by the case's dtype.

    Args:
        d: Such as `{torch.half: 1e-2}`.
    """
    _check(d, "{torch.half: 1e-2}", lambda atol: atol >= 0)
    return mark(Marks(tolerances=({dtype: (atol, None) for dtype, atol in d.items()},)))


def _check(table: Any, example: str, is_valid: Callable[[Any], bool]) -> None:
    with contextlib.suppress(AttributeError, TypeError):
        if all(isinstance(dtype, torch.dtype) and is_valid(each) for dtype, each in table.items()):
            return
    raise UsageError(f"a tolerance override is a dict such as {example}, with nothing below 0; not {table!r}.")


def expectedFailureCPU(test: Decorated) -> Decorated:
    """Expects `test` to fail on the CPU. If it passes there, that is a failure."""
    return mark(Marks(expected_failures=("cpu",)))(test)


def expectedFailureCUDA(test: Decorated) -> Decorated:
    """Expects `test` to fail on CUDA. If it passes there, that is a failure."""
    return mark(Marks(expected_failures=("cuda",)))(test)


def expectedFailureMeta(test: Decorated) -> Decorated:
    """Expects `test` to fail on the meta device. If it passes there, that is a failure."""
    return mark(Marks(expected_failures=("meta",)))(test)


def skipCUDANonDefaultStreamIf(condition: object) -> Decorator:
    """Runs a test on CUDA's default stream, if `condition` holds."""
    return mark(Marks(default_stream=bool(condition)))


def skipCUDAMemoryLeakCheckIf(condition: object) -> Decorator:
    """Lets a test keep CUDA memory, if `condition` holds."""
    return mark(Marks(no_leak_check=bool(condition)))


def isolated(test: Decorated) -> Decorated:
    """Runs each case of `test` in its own process, so that it may break the device, as a device-side assert does."""
    return mark(Marks(isolated=True))(test)


def ranks(n: int) -> Decorator:
    """Runs each case in `n` processes at once, with `torch.distributed` ready to use.

    The process group is gloo's on the CPU. On CUDA it is NCCL's, each rank has a GPU of its own as `device`, and the
    case requires `gpus>=n`. The case passes if every rank does.

    Args:
        n: How many processes, from 1 to 64.
    """
    if type(n) is not int or not 1 <= n <= 64:
        raise UsageError(f"@ranks takes the number of processes, from 1 to 64, as in @ranks(2); not {n!r}.")
    return mark(Marks(ranks=n))
