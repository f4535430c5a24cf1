"""The backends that every machine has: CPU, meta and lazy."""

import contextlib
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from devtest.hardware.backend import Backend, Policy
from devtest.hardware.requirement import FactValue


class CpuBackend(Backend):
    name = "cpu"
    requirements: ClassVar[Mapping[str, str]] = {"lapack": "flag"}

    def facts(self) -> Mapping[str, FactValue]:
        import torch

        return {"lapack": bool(torch._C.has_lapack)}

    def free_memory(self) -> float:
        return int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]) * 1024


class MetaBackend(Backend):
    """Tensors with shapes and no data."""

    name = "meta"
    opt_in = True

    def free_memory(self) -> float:
        return math.inf


class LazyBackend(Backend):
    """torch's lazy tensors, on their TorchScript backend."""

    name = "lazy"
    opt_in = True

    def around_case(self, policy: Policy) -> contextlib.AbstractContextManager[object]:
        _start_lazy_tensors()
        return contextlib.nullcontext()


@functools.cache
def _start_lazy_tensors() -> None:
    """torch refuses a second call."""
    import torch._lazy.ts_backend

    torch._lazy.ts_backend.init()
