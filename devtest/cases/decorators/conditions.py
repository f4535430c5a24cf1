"""Decorators that say where a test runs. Each also goes on a class, for all of its tests."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from devtest.cases.marks import NO_MARKS, Decorated, Decorator, Marks, mark
from devtest.cases.selection import device_names
from devtest.hardware import registry
from devtest.hardware.amounts import PARSERS
from devtest.hardware.requirement import EVERY_DEVICE
from devtest.settings import UsageError


def requires(*requirements: str) -> Decorator:
    """Skips a test where the machine does not meet a requirement, on the devices that the requirement is about.

    Args:
        requirements: Such as "sm>=80" or "magma". All must be met.
    """
    if not requirements:
        raise UsageError('@requires() names no requirement: write, say, @requires("sm>=80").')
    return mark(Marks(requirements=tuple(map(registry.parse, requirements))))


def onlyOn(device_type: str | Iterable[str]) -> Decorator:
    """Runs a test only on `device_type`, which is one name, such as "cuda", or several."""
    if not (devices := device_names(device_type)):
        raise UsageError("@onlyOn names no device, so its test would never run.")
    return mark(Marks(only_on=(devices,)))


def onlyCPU(test: Decorated) -> Decorated:
    """Skips `test` on every device but the CPU."""
    return onlyOn("cpu")(test)


def onlyCUDA(test: Decorated) -> Decorated:
    """Skips `test` on every device but CUDA."""
    return onlyOn("cuda")(test)


def onlyNativeDeviceTypes(test: Decorated) -> Decorated:
    """Skips `test` on devices that torch does not implement itself."""
    return onlyOn(["cpu", "cuda", "meta", "mps", "mtia", "xpu", torch._C._get_privateuse1_backend_name()])(test)


def _skip_if(device: str, condition: object, reason: str) -> Decorator:
    """A string names an attribute of the test case, which is read when the case runs."""
    reason = reason or "skipped"
    if not isinstance(condition, str) or not condition:
        return mark(Marks(skips=((device, reason),)) if condition else NO_MARKS)

    def attribute_is_set(running_on: str, args: tuple[Any, ...], _: object) -> str | None:
        return reason if running_on == device and getattr(args[0] if args else None, condition, True) else None

    return mark(Marks(late_skips=(attribute_is_set,)))


def skipCPUIf(dep: object, reason: str) -> Decorator:
    """Skips a test on the CPU, if a condition holds.

    Args:
        dep: The condition. A string names an attribute of the test case, which is read when the case runs.
        reason: Shown with the skip.
    """
    return _skip_if("cpu", dep, reason)


def skipCUDAIf(dep: object, reason: str) -> Decorator:
    """Skips a test on CUDA, if a condition holds.

    Args:
        dep: The condition. A string names an attribute of the test case, which is read when the case runs.
        reason: Shown with the skip.
    """
    return _skip_if("cuda", dep, reason)


def skipMeta(test: Decorated) -> Decorated:
    """Skips `test` on the meta device."""
    return _skip_if("meta", True, "does not work on meta tensors")(test)


def skipIfRocm(func: Any = None, *, msg: str = "does not work on ROCm") -> Any:
    """Skips a test on every device, if torch was built for ROCm.

    Args:
        func: The test, when the decorator is written without parentheses.
        msg: Shown with the skip.
    """
    decorator = _skip_if(EVERY_DEVICE, bool(torch.version.hip), msg)
    return decorator(func) if func else decorator


def skipCUDAIfRocm(func: Any = None, *, msg: str = "") -> Any:
    """Skips a test on the GPU, if torch was built for ROCm.

    Args:
        func: The test, when the decorator is written without parentheses.
        msg: Shown with the skip.
    """
    skips = (("cuda", msg),) if msg and torch.version.hip else ()
    decorator = mark(Marks(requirements=(registry.parse("not rocm"),), skips=skips))
    return decorator(func) if func else decorator


def skipCUDAIfNoCudnn(test: Decorated) -> Decorated:
    """Skips `test` on CUDA if cuDNN is missing."""
    return requires("cudnn")(test)


def skipCUDAIfCudnnVersionLessThan(version: int = 0) -> Decorator:
    """Skips a test on CUDA if cuDNN is missing or older than `version`, such as 8900 or 90100."""
    # Compared as integers, every number between the last 8.x and 9.0 asks for 9.0.
    return requires("cudnn" if not version else f"cudnn>={90000 if 9000 <= version < 90000 else version}")


def skipCUDAIfNoMagma(test: Decorated) -> Decorated:
    """Skips `test` on CUDA if torch was built without MAGMA."""
    return requires("magma")(test)


def skipCPUIfNoLapack(test: Decorated) -> Decorated:
    """Skips `test` on the CPU if torch was built without LAPACK."""
    return requires("lapack")(test)


def slowTest(test: Decorated) -> Decorated:
    """Skips `test` unless `--test_slow` is given."""
    return mark(Marks(slow=True))(test)


def deviceCountAtLeast(num_required_devices: int) -> Decorator:
    """Passes a test all devices of its kind as `devices`, and skips it with fewer than `num_required_devices`."""

    def too_few(device: str, *_: object) -> str | None:
        found = len(registry.backends()[device].devices())
        return (
            f"requires {num_required_devices} {device} devices, found {found}" if found < num_required_devices else None
        )

    gpus = (registry.parse(f"gpus>={num_required_devices}"),) if num_required_devices > 1 else ()
    return mark(Marks(all_devices=True, requirements=gpus, late_skips=(too_few,)))


def largeTensorTest(
    size: int | str | Callable[..., int], device: str | None = None, inductor: bool = False
) -> Decorator:
    """Skips a test unless that much memory is free.

    Args:
        size: bytes; or "12GB", where, as in PyTorch, a GB is 2**30 bytes; or a function of the test's arguments.
        device: whose memory; by default, that of the case's device. One with no backend binds no other accelerator.
        inductor: doubles the size on an accelerator, if Inductor generates C++ wrappers.
    """
    if isinstance(size, str):
        size = PARSERS["bytes"]("".join(size.lower().split()).replace("gb", "gib").replace("mb", "mib")).value
    named = torch.device(device).type if device else None

    def too_little(running_on: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str | None:
        where = named or running_on
        if running_on != "cpu" and where not in registry.backends():
            # PyTorch's tests stack one of these for each kind of accelerator.
            return None
        needed = size(*args, **kwargs) if callable(size) else int(size)
        if inductor and where != "cpu":
            from torch._inductor import config

            needed *= 2 if config.cpp_wrapper else 1
        backend = registry.backends().get(where)
        free = backend.free_memory() if backend and not registry.problem(where) else None
        if free is not None and free >= needed:
            return None
        found = "an unknown amount" if free is None else f"{free / 2**30:.3g}GiB"
        return f"requires {needed / 2**30:.3g}GiB free on {where}, found {found}"

    if callable(size) or named not in (None, "cuda"):
        return mark(Marks(late_skips=(too_little,)))
    whole, mebibytes = divmod(-(-int(size) // 2**20), 1024)
    amount = f"{whole * 1024 + mebibytes}MiB" if mebibytes else f"{whole}GiB"
    return mark(Marks(late_skips=(too_little,), requirements=(registry.parse(f"gpu_memory>={amount}"),)))
