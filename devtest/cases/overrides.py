"""Decorators that change how a test runs or is judged. Each also goes on a class, for all of its tests."""

from collections.abc import Mapping

import torch

from devtest.cases.marks import Decorated, Decorator, Marks, mark
from devtest.hardware.backend import tol
from devtest.settings import UsageError


def toleranceOverride(d: Mapping[torch.dtype, tol]) -> Decorator:
    """Raises `assertEqual`'s default tolerances, by the case's dtype."""
    example = "a dict such as {torch.half: tol(atol=1e-2, rtol=0)}"
    if not isinstance(d, Mapping):
        raise UsageError(f"a tolerance override is {example}, not {d!r}.")
    for dtype, tolerance in d.items():
        if not (isinstance(dtype, torch.dtype) and isinstance(tolerance, tol) and all(each >= 0 for each in tolerance)):
            raise UsageError(f"a tolerance override is {example}, with nothing below 0; not {dtype!r}: {tolerance!r}.")
    return mark(Marks(tolerances=(dict(d),)))


def precisionOverride(d: Mapping[torch.dtype, float]) -> Decorator:
    """Raises `assertEqual`'s default `atol`, by the case's dtype."""
    return toleranceOverride({dtype: tol(atol, 0) for dtype, atol in d.items()} if isinstance(d, Mapping) else d)


def expectedFailureCPU(test: Decorated) -> Decorated:
    return mark(Marks(expected_failures=("cpu",)))(test)


def expectedFailureCUDA(test: Decorated) -> Decorated:
    return mark(Marks(expected_failures=("cuda",)))(test)


def expectedFailureMeta(test: Decorated) -> Decorated:
    return mark(Marks(expected_failures=("meta",)))(test)


def skipCUDANonDefaultStreamIf(condition: object) -> Decorator:
    """Runs a test on CUDA's default stream."""
    return mark(Marks(default_stream=bool(condition)))


def skipCUDAMemoryLeakCheckIf(condition: object) -> Decorator:
    """Lets a test keep CUDA memory."""
    return mark(Marks(no_leak_check=bool(condition)))


def isolated(test: Decorated) -> Decorated:
    """Runs each case in a process of its own, so that it may break the device, as a device-side assert does."""
    return mark(Marks(isolated=True))(test)
