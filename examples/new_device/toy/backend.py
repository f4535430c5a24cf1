"""All that devtest needs to know of the toy device. No test file mentions it."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from toy import device

import devtest


@devtest.register_backend
class ToyBackend(devtest.Backend):
    name = "toy"
    requirements: ClassVar[Mapping[str, str]] = {"toy_sdk": "version"}

    def facts(self) -> Mapping[str, str]:
        return {"toy_sdk": device.SDK_VERSION}

    def devices(self) -> Sequence[str]:
        return [str(device.DEVICE)]

    def dtypes(self, test: str, declared: Sequence[torch.dtype]) -> Sequence[torch.dtype]:
        return [dtype for dtype in declared if not dtype.is_complex]

    def skip_reason(self, test: str, dtype: torch.dtype | None) -> str | None:
        return "toy cannot sort" if test == "TestOps.test_sort" else None

    def tolerance(self, test: str, dtype: torch.dtype | None) -> devtest.tol | None:
        # Rounding to bfloat16 moves each factor by up to 2^-8 of itself.
        return devtest.tol(atol=0, rtol=2**-6) if test == "TestOps.test_matmul" else None
