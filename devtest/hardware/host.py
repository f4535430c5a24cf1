"""The backends that every machine has: CPU and meta."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from devtest.hardware.backend import Backend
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
