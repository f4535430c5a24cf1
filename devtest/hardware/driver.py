"""What NVIDIA's driver says of this machine. NVML starts no CUDA, so this is safe before a fork."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str


@dataclass(frozen=True)
class VisibleGpu:
    word: str
    """What selects it in CUDA_VISIBLE_DEVICES."""
    name: str
    """The same in every process: its UUID, with no prefix."""


@dataclass(frozen=True)
class Driver:
    version: str
    newest_cuda: tuple[int, int]
    gpus: tuple[Gpu, ...]
    """All that it has, whatever CUDA_VISIBLE_DEVICES says, in PCI order."""


def query() -> Driver | str:
    """The driver, or the error of asking for it."""
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            gpus = tuple(Gpu(pynvml.nvmlDeviceGetUUID(each), pynvml.nvmlDeviceGetName(each)) for each in handles)
            cuda = pynvml.nvmlSystemGetCudaDriverVersion()
            return Driver(pynvml.nvmlSystemGetDriverVersion(), (cuda // 1000, cuda % 1000 // 10), gpus)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        return str(error)


def visible(gpus: Sequence[Gpu], variable: str | None) -> list[VisibleGpu]:
    """Those that CUDA_VISIBLE_DEVICES selects. As in CUDA, the first bad word ends the list."""
    found = []
    for word in [gpu.uuid for gpu in gpus] if variable is None else map(str.strip, variable.split(",")):
        uuids = [gpu.uuid for index, gpu in enumerate(gpus) if word == str(index) or gpu.uuid.startswith(word or "?")]
        if gpus and word.startswith("MIG-"):
            uuids = [word.replace("/", "-")]
        if len(uuids) != 1:
            break
        # An index stays an index: CUDA may number mixed models otherwise, and must keep to the user's choice.
        found.append(VisibleGpu(word, uuids[0].partition("-")[2]))
    return found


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
