"""Takes the GPU slots that this process needs, and keeps its cases to them."""

import os
from collections.abc import Callable, Iterable, Sequence

from devtest import settings
from devtest.cases.case import Case
from devtest.hardware import registry, slots
from devtest.hardware.cuda import CudaBackend
from devtest.hardware.gpus import VisibleGpu
from devtest.hardware.requirement import Requirement, gpus_needed, needs_whole_gpus
from devtest.settings import Target

Release = Callable[[], None]


def lease_for_target(target: Target) -> None:
    """Before CUDA starts, so that the process sees no other GPU and `cuda:0` is its own."""
    needs = [registry.parse(text) for text in target.needs]
    backend = registry.backends()["cuda"]
    if (target.device == "cuda" or gpus_needed(needs)) and isinstance(backend, CudaBackend):
        leased, _ = _lease(backend.visible_gpus(), needs, target.exclusive)
        if leased:
            backend.show_only(leased.values())


def lease_for_cases(cases: Iterable[Case], log: int = 2) -> Release:
    """Outside Bazel, where the need is known only after the test files have been imported."""
    on_gpu = [case for case in cases if case.home == "cuda" and not case.skip_reason()]
    backend = registry.backends()["cuda"]
    if settings.current().target or not on_gpu or not isinstance(backend, CudaBackend):
        return lambda: None
    needs = [each for case in on_gpu for each in case.requirements]
    gpus = backend.started_gpus()
    if backend.holds_memory():
        # Tensors that were made at import are on the first GPU, so the cases must be too.
        gpus = gpus[: max(1, gpus_needed(needs))]
    leased, release = _lease(gpus, needs, exclusive=False, log=log)
    if leased:
        backend.keep_to(list(leased))
        os.environ["DEVTEST_LEASED_GPUS"] = ",".join(leased.values())
    return release


def _lease(
    gpus: Sequence[VisibleGpu], needs: Sequence[Requirement], exclusive: bool, log: int = 2
) -> tuple[dict[int, str], Release]:
    """The leased GPUs: each one's index in this process, and its selector."""
    per_gpu, count = settings.current().gpu_slots, max(1, gpus_needed(needs))
    names = list(dict.fromkeys(gpu.uuid for gpu in gpus))
    if not per_gpu or len(names) < count:
        return {}, lambda: None  # With too few, the check of the hardware says so.
    exclusive |= needs_whole_gpus(needs)
    waiting = f"devtest: waiting for {'all of' if exclusive else 'a slot on'} {count} GPU(s)\n".encode()
    lease = slots.acquire(names, count, per_gpu, exclusive, lambda: os.write(log, waiting))
    # A process that a case starts works within this lease: waiting for its own could wait for ever.
    os.environ["DEVTEST_GPU_SLOTS"] = "0"
    return {index: gpu.selector for index, gpu in enumerate(gpus) if gpu.uuid in lease.gpus}, lease.release
