"""Loads the torch extension that lies beside this file, which `torch_extension` generated."""

import ctypes
import importlib.util
import sys
from pathlib import Path
from typing import Any

import torch

_BUILT: dict[str, Any] = {}


def _release(version: str) -> list[int]:
    return [int(number) for number in version.split(".")[:2]]


def _mismatch() -> str | None:
    """Checked first, since another version's classes can have the same symbols and another layout."""
    built, running = _release(_BUILT["torch"]), _release(torch.__version__)
    if running < built or (running > built and not _BUILT["is_stable"]):
        later = " or later" if _BUILT["is_stable"] else ""
        return f"it was built for torch {built[0]}.{built[1]}{later}, and this is torch {torch.__version__}"
    if _BUILT["python"] not in (None, sys.version_info[:2]):
        return "it was built for Python {}.{}, and this is Python {}.{}".format(*_BUILT["python"], *sys.version_info)
    return None


def _likely_cause(error: str) -> str:
    if "libtorch_cuda" in error or "libc10_cuda" in error:
        return f"It was built against a CUDA build of torch, and this is torch {torch.__version__}."
    if "cannot open shared object" in error:
        return "Install that library, or add its folder to LD_LIBRARY_PATH."
    if "GLIBC" in error or "CXXABI" in error:
        return "It was built on a newer Linux, or with a newer compiler, than this machine's libraries are from."
    return (
        f"Either torch {torch.__version__} is not the build that it was compiled against, or it uses something "
        "that torch's CUDA libraries do not export, which a build against a CPU torch cannot see."
    )


def _load() -> None:
    library = Path(__file__).with_suffix(".torch.so")
    if mismatch := _mismatch():
        fix = "Build it with the Python that runs it, through DEVTEST_PYTHON."
        raise ImportError(f"cannot import {__name__}: {mismatch}. {fix}", name=__name__)
    try:
        if _BUILT["needs_cuda_stand_ins"] and not torch.version.cuda:
            ctypes.CDLL(str(Path(__file__).with_suffix(".no_cuda.so")), ctypes.RTLD_GLOBAL)
        # Loading runs the registrations of TORCH_LIBRARY.
        ctypes.CDLL(str(library))
    except OSError as error:
        raise ImportError(f"cannot import {__name__}: {error}\n{_likely_cause(str(error))}", name=__name__) from None
    torch.ops.loaded_libraries.add(str(library))
    if _BUILT["has_module_init"]:
        spec = importlib.util.spec_from_file_location(__name__, library)
        assert spec and spec.loader
        module = sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


_load()
