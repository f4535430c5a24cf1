"""What NVIDIA's driver says of this machine. NVML starts no CUDA, so this is safe before a fork."""

import contextlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    uuid: str
    model: str
    has_mig: bool = False
    """Whether it is split into instances, which CUDA sees in its place."""


@dataclass(frozen=True)
class Driver:
    version: str
    newest_cuda: tuple[int, int]
    gpus: tuple[Gpu, ...]
    """All that this process may open, whatever CUDA_VISIBLE_DEVICES says, in PCI order."""


def query() -> Driver | str:
    """The driver, or the error of asking for it."""
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            gpus = tuple(filter(None, map(_gpu_at, range(pynvml.nvmlDeviceGetCount()))))
            cuda = pynvml.nvmlSystemGetCudaDriverVersion()
            return Driver(pynvml.nvmlSystemGetDriverVersion(), (cuda // 1000, cuda % 1000 // 10), gpus)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        return str(error)


def _gpu_at(index: int) -> Gpu | None:
    """None for one that is off limits or lost, which CUDA does not count either."""
    import pynvml

    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid, model, has_mig = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle), False
    except pynvml.NVMLError:
        return None
    with contextlib.suppress(pynvml.NVMLError):  # Most models have no MIG.
        has_mig = bool(pynvml.nvmlDeviceGetMigMode(handle)[0])
    return Gpu(uuid, model, has_mig)


def explain_no_gpu(torch_version: str, torch_cuda: str | None, driver: Driver | str, visible: str | None) -> str:
    """Every reason why torch sees no GPU, each with its fix."""
    reasons = []
    if torch_cuda is None:
        reasons.append(f"torch {torch_version} was built without CUDA (install a CUDA build)")
    if isinstance(driver, str):
        reasons.append(f"no NVIDIA driver answers (NVML: {driver})")
    elif not driver.gpus:
        reasons.append(f"driver {driver.version} finds no GPU (a container needs --gpus)")
    elif torch_cuda and int(torch_cuda.partition(".")[0]) > driver.newest_cuda[0]:
        newest = ".".join(map(str, driver.newest_cuda))
        reasons.append(f"driver {driver.version} runs CUDA up to {newest}, but torch needs {torch_cuda} (update it)")
    if visible is not None and (not reasons or visible.strip() in ("", "-1")):
        reasons.append(f"CUDA_VISIBLE_DEVICES={visible!r} selects no GPU (unset it)")
    return "; ".join(reasons) or "CUDA does not start, though the driver has a GPU (see `nvidia-smi`)"
