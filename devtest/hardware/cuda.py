"""The CUDA backend. Nothing here makes a context before a case needs one."""

import contextlib
import functools
import gc
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from devtest import settings
from devtest.hardware import driver, gpus, slots
from devtest.hardware.backend import Backend, Policy
from devtest.hardware.gpus import VisibleGpu
from devtest.hardware.requirement import FactValue

_PRECISION_SWITCHES = [("generic", "all"), *(("cuda", each) for each in ("all", "matmul", "conv", "rnn"))]
_PRECISION_SWITCHES += [("mkldnn", "matmul")]


class CudaBackend(Backend):
    name = "cuda"
    requirements: ClassVar[Mapping[str, str]] = {
        "gpus": "count",
        "sm": "capability",
        "gpu_memory": "bytes",
        "cuda": "cuda_version",
        "cudnn": "cudnn_version",
        "magma": "flag",
        "rocm": "flag",
        "triton": "version",
    }

    def __init__(self) -> None:
        self._side_streams: dict[int, Any] = {}
        self._leased: Sequence[int] = ()

    def visible_gpus(self) -> list[VisibleGpu]:
        """Those that this process may use, found without starting CUDA."""
        return gpus.visible()

    def started_gpus(self) -> list[VisibleGpu]:
        """The same, as CUDA itself numbers them."""
        import torch

        if torch.version.hip:
            return gpus.visible()[: _gpu_count()]
        uuids = [str(torch.cuda.get_device_properties(index).uuid) for index in range(_gpu_count())]
        variable = os.environ.get("CUDA_VISIBLE_DEVICES")
        return list(map(VisibleGpu, variable.split(",") if variable else map(str, range(len(uuids))), uuids))

    @property
    def visibility_variable(self) -> str:
        """The environment variable that takes the GPUs' selectors."""
        return gpus.visibility_variable()

    def show_only(self, selectors: Iterable[str]) -> None:
        """Hides the other GPUs from this process and its children. It has no effect once CUDA has started."""
        os.environ[self.visibility_variable] = ",".join(selectors)

    def keep_to(self, indices: Sequence[int]) -> None:
        """Gives cases only these GPUs. Unlike CUDA_VISIBLE_DEVICES, it works after CUDA has started."""
        import torch

        self._leased = indices
        torch.cuda.set_device(indices[0])

    def holds_memory(self) -> bool:
        """Whether this process has already put something on a GPU."""
        import torch

        return torch.cuda.is_initialized() and any(map(torch.cuda.memory_reserved, range(torch.cuda.device_count())))

    def is_present(self) -> bool:
        import torch

        # It asks NVML, where is_available would start CUDA and make forking unsafe.
        return torch.cuda.device_count() > 0

    def problem(self) -> str | None:
        import torch

        # In this order: CUDA can call itself available with no device, and NVML can count GPUs that CUDA cannot start.
        if self.is_present() and torch.cuda.is_available():
            return None
        if torch.version.hip:
            hiding = "".join(f", and {name} is set" for name in gpus.VISIBILITY_VARIABLES if name in os.environ)
            return f"ROCm finds no GPU (see `rocminfo`){hiding}"
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return driver.explain_no_gpu(torch.__version__, torch.version.cuda, driver.query(), visible)

    def facts(self) -> Mapping[str, FactValue]:
        import torch

        facts: dict[str, FactValue] = {"gpus": 0, "rocm": bool(torch.version.hip), "triton": _triton_version()}
        if self.problem():
            return facts
        # A case may land on any of the GPUs, so the weakest speaks for them all.
        found = [torch.cuda.get_device_properties(index) for index in range(_gpu_count())]
        facts |= {"gpus": len(found), "magma": bool(torch.cuda.has_magma)}
        facts["gpu_memory"] = f"{min(gpu.total_memory for gpu in found) // 10**7 / 100}GB"
        if not torch.version.hip:
            facts |= {"sm": min(gpu.major * 10 + gpu.minor for gpu in found), "cuda": torch.version.cuda}
            # torch raises where its cuDNN cannot run on these GPUs: that is a machine without cuDNN.
            with contextlib.suppress(RuntimeError):
                facts["cudnn"] = torch.backends.cudnn.version()
        return facts

    def devices(self) -> Sequence[str]:
        return [f"cuda:{index}" for index in self._indices()]

    def free_memory(self) -> float:
        import torch

        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self._indices()[0])[0]

    @contextlib.contextmanager
    def around_case(self, policy: Policy) -> Iterator[None]:
        import torch

        torch.cuda.init()
        torch.cuda.manual_seed_all(policy.seed)
        _turn_off_tf32()
        primary, *others = self._indices()
        # cuBLAS keeps a workspace for each stream, which is no leak. Both counts are taken without them.
        torch._C._cuda_clearCublasWorkspaces()
        before = _allocated()
        # A new stream does not wait for what setUpClass queued on the default one.
        torch.cuda.synchronize(primary)
        raised: BaseException | None = None
        try:
            with contextlib.ExitStack() as clean_up:
                if not policy.isolated:
                    clean_up.callback(_wait_for, primary, others)
                clean_up.enter_context(torch.cuda.device(primary))
                clean_up.enter_context(torch.cuda.stream(self._stream(primary) if policy.side_stream else None))
                try:
                    yield
                except BaseException as error:
                    raised = error
                    raise
        except RuntimeError:
            # A broken device repeats its error at each step of the clean-up. Once is enough.
            if not (getattr(raised, "device_failed", False) or isinstance(raised, torch.AcceleratorError)):
                raise
        if raised:
            raise raised
        if policy.leak_check and not policy.isolated:
            _check_for_leaks(before)

    def alone(self, device: str) -> contextlib.AbstractContextManager[bool]:
        import torch

        found, index = self.started_gpus(), torch.device(device).index
        if not found:
            return contextlib.nullcontext(False)
        gpu = found[torch.cuda.current_device() if index is None else index]
        say = functools.partial(print, f"devtest: waiting for all of {device}", file=sys.stderr)
        return slots.alone(gpu.uuid, settings.current().gpu_slots, say)

    def is_broken(self) -> bool:
        import torch

        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize(self._indices()[0])
        except RuntimeError:
            return True
        return False

    def _indices(self) -> list[int]:
        return list(self._leased or range(_gpu_count()))

    def _stream(self, index: int) -> Any:
        import torch

        # One for all cases: the allocator keeps a pool of memory for each stream.
        if index not in self._side_streams:
            self._side_streams[index] = torch.cuda.Stream(index)
        return self._side_streams[index]


def _wait_for(primary: int, others: Sequence[int]) -> None:
    """Errors arrive late: waiting makes them blame the case that caused them. Idle GPUs are left without a context."""
    import torch

    for index in (primary, *filter(torch.cuda.memory_reserved, others)):
        torch.cuda.synchronize(index)


def _gpu_count() -> int:
    """CUDA's own count. Until CUDA has started torch gives NVML's, which is too high with MIG or a GPU off limits."""
    import torch

    if not torch.cuda.is_initialized() and torch.cuda.is_available():
        torch.cuda.init()
    return torch.cuda.device_count()


def _triton_version() -> str | None:
    import importlib.metadata
    import importlib.util

    if importlib.util.find_spec("triton"):
        for package in ("triton", "pytorch-triton", "triton-rocm", "pytorch-triton-rocm"):
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                return ".".join(re.findall(r"\d+", importlib.metadata.version(package))[:3])
    return None


def _turn_off_tf32() -> None:
    import torch

    # The older switches also set the newer ones; setting only the newer makes torch refuse to read the older.
    # Not through torch.backends, which PyTorch's own test framework locks when it is imported.
    torch._C._set_float32_matmul_precision("highest")
    torch._C._set_cudnn_allow_tf32(False)
    # "none" follows the switches above it, so a case can still ask for TF32 through any of them.
    for backend, operation in _PRECISION_SWITCHES:
        torch._C._set_fp32_precision_setter(backend, operation, "none")


def _allocated() -> list[int]:
    import torch

    return [torch.cuda.memory_allocated(index) for index in range(torch.cuda.device_count())]


def _check_for_leaks(before: list[int]) -> None:
    import torch

    def growth() -> dict[int, int]:
        return {
            index: now - was for index, (was, now) in enumerate(zip(before, _allocated(), strict=True)) if now > was
        }

    torch._C._cuda_clearCublasWorkspaces()
    if growth():
        gc.collect()
    if leaked := growth():
        where = ", ".join(f"{size} bytes on cuda:{index}" for index, size in leaked.items())
        raise AssertionError(
            f"the case leaked {where}: a tensor outlives it. Drop the reference (in tearDown, if it is a global), "
            "or mark a deliberate cache with @skipCUDAMemoryLeakCheckIf(True)."
        )
