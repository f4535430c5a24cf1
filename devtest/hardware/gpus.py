"""The GPUs that this process may use, found without starting CUDA in it, so that it can still hide some and fork."""

import functools
import importlib.util
import os
import runpy
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from devtest.hardware import driver

VISIBILITY_VARIABLES = ("CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
AMD_TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
AMD_DEVICES = Path("/dev/dri")

_PRINT_CUDAS_UUIDS = """
import ctypes, uuid
cuda, count, device, raw = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
assert not cuda.cuInit(0) and not cuda.cuDeviceGetCount(ctypes.byref(count))
for index in range(count.value):
    assert not cuda.cuDeviceGet(ctypes.byref(device), index) and not cuda.cuDeviceGetUuid_v2(raw, device)
    print(uuid.UUID(bytes=raw.raw))
"""


@dataclass(frozen=True)
class VisibleGpu:
    selector: str
    """What selects it in `visibility_variable()`."""
    uuid: str
    """The same in every process. It has no prefix such as GPU-."""


@functools.cache
def is_rocm() -> bool:
    """Whether torch was built for AMD's GPUs. It imports no torch."""
    spec = importlib.util.find_spec("torch")
    return bool(spec and spec.origin and runpy.run_path(str(Path(spec.origin).with_name("version.py"))).get("hip"))


def visibility_variable() -> str:
    return "HIP_VISIBLE_DEVICES" if is_rocm() else "CUDA_VISIBLE_DEVICES"


def visible() -> list[VisibleGpu]:
    """In torch's order, unless they are of several models and no variable selects them."""
    if is_rocm():
        return _visible_to_hip()
    found, variable = driver.query(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if isinstance(found, str):
        return []
    # NVML lists whole GPUs in PCI order. CUDA lists MIG instances in their place, and puts the fastest model first.
    is_ordered_otherwise = variable is not None and len({gpu.model for gpu in found.gpus}) > 1
    if (is_ordered_otherwise or any(gpu.has_mig for gpu in found.gpus)) and (uuids := _ask_cuda()):
        return list(map(VisibleGpu, _words(variable) if variable else map(str, range(len(uuids))), uuids))
    return select([gpu.uuid for gpu in found.gpus], variable)


def select(uuids: Sequence[str], variable: str | None) -> list[VisibleGpu]:
    """Those that a variable such as CUDA_VISIBLE_DEVICES selects. As in CUDA, the first bad word ends the list."""
    # A Jetson's UUID has no prefix, and CUDA takes none without one.
    every = [uuid if uuid.startswith("GPU-") else str(index) for index, uuid in enumerate(uuids)]
    found = []
    for word in every if variable is None else _words(variable):
        if word.isdecimal():
            matches = list(uuids[int(word) : int(word) + 1])
        elif uuids and word.startswith("MIG-"):
            matches = [word.removeprefix("MIG-").replace("/", "-")]
        else:
            matches = [uuid for uuid in uuids if word and uuid.startswith(word)]
        if len(matches) != 1:
            break
        found.append(VisibleGpu(word, matches[0].removeprefix("GPU-")))
    return found


def _words(variable: str) -> list[str]:
    return [word.strip() for word in variable.split(",")]


def _ask_cuda() -> list[str]:
    """The UUIDs of CUDA's devices, from another process. Nothing if CUDA does not start."""
    result = subprocess.run([sys.executable, "-ISc", _PRINT_CUDAS_UUIDS], capture_output=True, text=True, check=False)
    return [] if result.returncode else result.stdout.split()


def _visible_to_hip() -> list[VisibleGpu]:
    """ROCR_VISIBLE_DEVICES selects among the machine's GPUs, and HIP's variable among those that are left."""
    left = [f"GPU-{gpu.uuid}" for gpu in select(_amd_uuids(), os.environ.get("ROCR_VISIBLE_DEVICES"))]
    every = ",".join(map(str, range(len(left))))
    return select(left, os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES", every)))


def _amd_uuids() -> list[str]:
    """As ROCm finds them: the kernel's compute nodes in order, less the CPUs and those that a container may not use."""
    uuids = []
    for node in sorted(AMD_TOPOLOGY.glob("[0-9]*"), key=lambda node: int(node.name)):
        try:
            words = (node / "properties").read_text().split()
        except PermissionError:
            continue
        facts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        if facts.get("simd_count") and os.access(AMD_DEVICES / f"renderD{facts['drm_render_minor']}", os.W_OK):
            # Consumer GPUs have no unique id.
            uuids.append(f"GPU-{facts.get('unique_id') or facts['drm_render_minor']:016x}")
    return uuids
