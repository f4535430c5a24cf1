"""The process-wide state that a case must neither inherit nor leave behind: random streams and torch's settings."""

import functools
import operator
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

_C: Any = torch._C
_Setting = tuple[Callable[[], Any], Callable[[Any], Any]]
"""Its getter and its setter."""


def seed_all(seed: int) -> None:
    # torch.manual_seed formats a stack trace for every device type that has not started.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    random.seed(seed)
    np.random.seed(seed)


def _unless_mixed(getter: Callable[[], Any]) -> Callable[[], Any]:
    """torch refuses to read an older TF32 switch while a newer one disagrees with it."""

    def get() -> Any:
        try:
            return getter()
        except RuntimeError:
            return None

    return get


def _default_device() -> Any:
    # torch.get_default_device makes a tensor to find out.
    context = torch._GLOBAL_DEVICE_CONTEXT.__dict__.get("device_context")
    return context.device if context else ""


def _drop_function_modes(depth: int) -> None:
    while _C._len_torch_function_stack() > depth:
        _C._pop_torch_function_stack()


def _switch(name: str, setter: str = "") -> _Setting:
    get, put = getattr(_C, f"_get_{name}"), getattr(_C, f"_set_{setter or name}")
    return get, lambda value: put(*value) if isinstance(value, tuple) else put(value)


def _bound(getter: Any, setter: Any, *args: str) -> _Setting:
    return functools.partial(getter, *args), functools.partial(setter, *args)


def _set_together(first: Callable[[], Any], second: Callable[[], Any], put: Callable[..., Any]) -> list[_Setting]:
    return [(first, lambda was: put(was, second())), (second, lambda was: put(first(), was))]


_PRECISIONS = [("generic", "all"), ("cuda", "all"), ("mkldnn", "all")]
_PRECISIONS += [(backend, operation) for backend in ("cuda", "mkldnn") for operation in ("matmul", "conv", "rnn")]

# In the order of restoring: a setting comes before those that it also changes.
_SETTINGS: list[_Setting] = [
    (torch.get_default_dtype, torch.set_default_dtype),
    (_default_device, lambda was: torch.set_default_device(was or None)),
    (_C._len_torch_function_stack, _drop_function_modes),
    (torch.is_grad_enabled, _C._set_grad_enabled),
    *_set_together(torch.is_anomaly_enabled, torch.is_anomaly_check_nan_enabled, torch.set_anomaly_enabled),
    (torch.get_num_threads, torch.set_num_threads),
    *_set_together(
        _C._get_deterministic_algorithms,
        _C._get_deterministic_algorithms_warn_only,
        lambda mode, warn_only: torch.use_deterministic_algorithms(mode, warn_only=warn_only),
    ),
    # No getter says whether denormals are flushed, but this thread's arithmetic shows it.
    (lambda tiny=5e-324: tiny * 2 == 0, torch.set_flush_denormal),
    *(_bound(torch.is_autocast_enabled, torch.set_autocast_enabled, device) for device in ("cpu", "cuda")),
    *(_bound(torch.get_autocast_dtype, torch.set_autocast_dtype, device) for device in ("cpu", "cuda")),
    *map(_switch, ["deterministic_fill_uninitialized_memory", "warnAlways", "qengine"]),
    *map(_switch, ["cudnn_enabled", "cudnn_benchmark", "cudnn_deterministic"]),
    *map(_switch, ["mkldnn_enabled", "mkldnn_deterministic", "nnpack_enabled"]),
    *map(_switch, ["linalg_preferred_backend", "cublas_allow_fp16_accumulation", "math_sdp_allow_fp16_bf16_reduction"]),
    *(_switch(f"cublas_allow_{dtype}_reduced_precision_reduction") for dtype in ("fp16", "bf16")),
    *(_switch(f"{name}_sdp_enabled", f"sdp_use_{name}") for name in ("flash", "mem_efficient", "math", "cudnn")),
    (_unless_mixed(_C._get_cudnn_allow_tf32), _C._set_cudnn_allow_tf32),
    (_unless_mixed(_C._get_float32_matmul_precision), _C._set_float32_matmul_precision),
    *(_bound(_C._get_fp32_precision_getter, _C._set_fp32_precision_setter, *key) for key in _PRECISIONS),
]
_GETTERS = [get for get, _ in _SETTINGS]


def snapshot() -> list[Any]:
    return list(map(operator.call, _GETTERS))


def restore(saved: list[Any]) -> None:
    """Sets only what changed: some setters import half of torch on first use."""
    if snapshot() == saved:
        return
    for (get, put), was in zip(_SETTINGS, saved, strict=True):
        if was is not None and get() != was:
            put(was)
