"""Takes the GPU slots that this process needs, and keeps its cases to them. They are held until it ends."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from devtest import settings
from devtest.hardware import registry
from devtest.hardware.cuda import CudaBackend
from devtest.hardware.requirement import Requirement, gpus_needed
from devtest.runner import console, slots
from devtest.settings import Target

if TYPE_CHECKING:
    from devtest.cases.case import Case


def lease_for_target(target: Target) -> None:
    """Before CUDA starts, so that the process sees no other GPU and `cuda:0` is its own."""
    needs = [registry.parse(text) for text in target.needs]
    if (target.device == "cuda" or gpus_needed(needs)) and (leased := _lease(needs, target.exclusive)):
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(leased.values())


def lease_for_cases(cases: Iterable[Case]) -> None:
    """Outside Bazel, where the need is known only after the test files have been imported."""
    if settings.current().target:
        return
    on_gpu = [case for case in cases if case.home == "cuda" and not case.skip_reason()]
    backend = registry.backends()["cuda"]
    if on_gpu and isinstance(backend, CudaBackend):
        backend.keep_to(list(_lease([each for case in on_gpu for each in case.requirements], exclusive=False)))


def _lease(needs: Sequence[Requirement], exclusive: bool) -> dict[int, str]:
    """The leased GPUs: each one's index in this process, and its word for CUDA_VISIBLE_DEVICES."""
    backend, per_gpu, count = registry.backends()["cuda"], settings.current().gpu_slots, max(1, gpus_needed(needs))
    visible = backend.visible_gpus() if per_gpu and isinstance(backend, CudaBackend) else []
    names = list(dict.fromkeys(name for _, name in visible))
    if len(names) < count:
        return {}  # The check of the hardware says so.
    exclusive |= any(each.fact == "gpu_memory" and each.low > 0 and not each.negated for each in needs)
    wanted = f"{count} whole GPU(s)" if exclusive else f"a slot on {count} GPU(s)"
    lease = slots.acquire(names, count, per_gpu, exclusive, lambda: console.log(f"devtest: waiting for {wanted}"))
    # A process that a case starts works within this lease: waiting for its own could wait for ever.
    os.environ["DEVTEST_GPU_SLOTS"] = "0"
    return {index: word for index, (word, name) in enumerate(visible) if name in lease.gpus}
