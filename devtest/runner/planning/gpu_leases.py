"""Takes the GPU slots that this process needs, and keeps its cases to them."""

import os
from collections.abc import Callable, Iterable, Sequence

from devtest import settings, this_process
from devtest.cases.case import Case
from devtest.hardware import registry, slots
from devtest.hardware.cuda import CudaBackend
from devtest.hardware.gpus import VisibleGpu
from devtest.hardware.requirement import Requirement, gpus_needed, needs_whole_gpus
from devtest.settings import Target

Release = Callable[[], None]
OnWait = Callable[[str], None]
"""Is told what the process waits for, and "" when the wait is over."""


def lease_for_target(target: Target, on_wait: OnWait) -> None:
    """Before CUDA starts, so that the process sees no other GPU and `cuda:0` is its own."""
    needs = [registry.parse(text) for text in target.needs]
    if not isinstance(backend := registry.backends()["cuda"], CudaBackend):
        return
    if target.device == "cuda" or gpus_needed(needs):
        leased, _ = _lease(backend.visible_gpus(), needs, target.exclusive, on_wait)
        if leased:
            backend.show_only(leased.values())
    elif target.device == "cpu" and target.has_cpu_and_cuda:
        # It holds no slot, and whatever wants a GPU runs in the rule's GPU target.
        backend.show_only([])


def lease_for_cases(cases: Iterable[Case], on_wait: OnWait = lambda _: None) -> Release:
    """Outside Bazel, where the need is known only after the test files have been imported."""
    if settings.current().target or not isinstance(backend := registry.backends()["cuda"], CudaBackend):
        return lambda: None
    on_gpu = [case for case in cases if case.home == "cuda" and not case.skip_reason()]
    if not on_gpu or registry.problem("cuda"):
        return lambda: None
    needs = [each for case in on_gpu for each in case.requirements]
    gpus = backend.started_gpus()
    if backend.holds_memory() or any(case.own_device for case in on_gpu):
        # Tensors that were made at import are on the first GPU, and so is a case that names its own.
        gpus = gpus[: max(1, gpus_needed(needs))]
    leased, release = _lease(gpus, needs, False, on_wait)
    if leased:
        backend.keep_to(list(leased))
    return release


def _lease(
    gpus: Sequence[VisibleGpu], needs: Sequence[Requirement], exclusive: bool, on_wait: OnWait
) -> tuple[dict[int, str], Release]:
    """The leased GPUs: each one's index in this process, and its selector."""
    per_gpu, count = settings.current().gpu_slots, max(1, gpus_needed(needs))
    names = list(dict.fromkeys(gpu.uuid for gpu in gpus))
    if not per_gpu or len(names) < count:
        return {}, lambda: None  # With too few, the check of the hardware says so.
    exclusive |= needs_whole_gpus(needs)

    def say_that_it_waits() -> None:
        what = f"{'all of' if exclusive else 'a slot on'} {count} GPU(s)"
        # Under pytest that is the terminal, while 2 is captured.
        log = this_process.runner.crash_log if this_process.runner.name == "pytest" else 2
        os.write(log, f"devtest: waiting for {what}\n".encode())
        on_wait("a GPU slot")

    lease = slots.acquire(names, count, per_gpu, exclusive, say_that_it_waits)
    on_wait("")
    # A process that a case starts works within this lease: waiting for its own could wait for ever.
    os.environ["DEVTEST_GPU_SLOTS"] = "0"
    return {index: gpu.selector for index, gpu in enumerate(gpus) if gpu.uuid in lease.gpus}, lease.release
