"""Takes the GPU slots that this process needs, and keeps its cases to them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from devtest import settings
from devtest.hardware import registry
from devtest.hardware.cuda import CudaBackend
from devtest.hardware.requirement import Requirement, gpus_needed
from devtest.runner import console, slots
from devtest.settings import Target

if TYPE_CHECKING:
    from devtest.cases.case import Case

Release = Callable[[], None]


def lease_for_target(target: Target) -> None:
    """Before CUDA starts, so that the process sees no other GPU and `cuda:0` is its own."""
    needs = [registry.parse(text) for text in target.needs]
    if target.device == "cuda" or gpus_needed(needs):
        leased, _ = _lease(needs, target.exclusive)
        if leased:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(leased.values())


def lease_for_cases(cases: Iterable[Case]) -> Release:
    """Outside Bazel, where the need is known only after the test files have been imported."""
    on_gpu = [case for case in cases if case.home == "cuda" and not case.skip_reason()]
    backend = registry.backends()["cuda"]
    if settings.current().target or not on_gpu or not isinstance(backend, CudaBackend):
        return lambda: None
    needs = [each for case in on_gpu for each in case.requirements]
    # Tensors that were made at import are on the first GPU, so the cases must be too.
    leased, release = _lease(needs, exclusive=False, only_first=backend.holds_memory())
    if leased:
        backend.keep_to(list(leased))
    return release


def _lease(needs: Sequence[Requirement], exclusive: bool, only_first: bool = False) -> tuple[dict[int, str], Release]:
    """The leased GPUs: each one's index in this process, and its word for CUDA_VISIBLE_DEVICES."""
    backend, per_gpu, count = registry.backends()["cuda"], settings.current().gpu_slots, max(1, gpus_needed(needs))
    visible = backend.visible_gpus() if per_gpu and isinstance(backend, CudaBackend) else []
    names = list(dict.fromkeys(name for _, name in visible))[: count if only_first else None]
    if len(names) < count:
        return {}, lambda: None  # The check of the hardware says so.
    exclusive |= any(each.fact == "gpu_memory" and each.low > 0 and not each.negated for each in needs)
    wanted = f"{count} whole GPU(s)" if exclusive else f"a slot on {count} GPU(s)"
    lease = slots.acquire(names, count, per_gpu, exclusive, lambda: console.log(f"devtest: waiting for {wanted}"))
    # A process that a case starts works within this lease: waiting for its own could wait for ever.
    os.environ["DEVTEST_GPU_SLOTS"] = "0"
    return {index: word for index, (word, name) in enumerate(visible) if name in lease.gpus}, lease.release
