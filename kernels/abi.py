"""kernels.h, through ctypes. Its structs are packed as bytes, which is several times quicker than ctypes.Structure."""

import contextlib
import ctypes
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch

DTYPES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 3}
DIRECTIONS = ("forward", "backward_data", "backward_filter")

_ERRORS = {1: ValueError, 2: NotImplementedError, 3: RuntimeError}
_POINTER_AND_WORD = struct.Struct("PP").pack
_TENSOR_OF_RANK = [struct.Struct(f"Pii{rank}q{8 * (4 - rank)}x").pack for rank in range(5)]
_CONV_PARAMETERS = struct.Struct("7q").pack

_STRUCT, _INT, _DOUBLE = ctypes.c_char_p, ctypes.c_int64, ctypes.c_double
# Only functions that take a number by value need this; ctypes passes bytes and byref() as pointers by itself.
_SIGNATURES = {
    "kernels_fill": [_STRUCT, _STRUCT, _DOUBLE],
    "kernels_add_striped_batch": [_STRUCT, _STRUCT, _STRUCT, _INT, _INT],
    "kernels_gemm_batched": [*[_STRUCT] * 4, ctypes.c_int, ctypes.c_int, _DOUBLE, _DOUBLE],
    "kernels_conv2d_algorithm": [ctypes.c_void_p, _INT],
}


class Conv2dPlan(ctypes.Structure):
    _fields_ = (("algorithm", ctypes.c_char_p), ("workspace_bytes", ctypes.c_int64))


class Library:
    """One back end's shared library."""

    def __init__(self, device_type: str) -> None:
        # torch is loaded by now, so a soname that it has brought (libcudnn.so.9, libgomp.so.1) means its copy.
        self.c = ctypes.CDLL(str(_find(device_type)))
        for name, types in _SIGNATURES.items():
            getattr(self.c, name).argtypes = types
        self.c.kernels_last_error.restype = self.c.kernels_conv2d_algorithm.restype = ctypes.c_char_p
        get_backend = getattr(self.c, f"kernels_{device_type}")
        get_backend.restype = ctypes.c_void_p
        self.backend: int = get_backend()

    def checked(self, name: str) -> Callable[..., None]:
        """A function that returns a status, as one that raises."""
        function = getattr(self.c, f"kernels_{name}")
        function.restype = self._check
        return function  # type: ignore[no-any-return]

    def _check(self, status: int) -> None:
        if status:
            raise _ERRORS[status](self.c.kernels_last_error().decode(errors="replace"))


class Kernels:
    """The functions that take a context, bound to one: `kernels.fill(out, value)` calls `kernels_fill`."""

    def __init__(self, device: torch.device, stream: int = 0) -> None:
        self.device, self.stream = device, stream

    def __getattr__(self, name: str) -> Callable[..., None]:
        loaded = library(self.device.type)
        function = functools.partial(loaded.checked(name), _POINTER_AND_WORD(loaded.backend, self.stream))
        setattr(self, name, function)
        return function


CPU = Kernels(torch.device("cpu"))
_on_stream = functools.lru_cache(Kernels)


@contextlib.contextmanager
def on(device: torch.device) -> Iterator[Kernels]:
    """Makes `device` the current one, and gives its kernels on its current stream."""
    if device.type != "cuda":
        yield _on_stream(device)
        return
    with torch.cuda.device(device):
        yield _on_stream(device, torch.cuda.current_stream().cuda_stream)


def _candidates(device_type: str) -> list[Path]:
    """Beside this file in Bazel's runfiles, or where Bazel built it for a plain checkout."""
    here, name = Path(__file__).absolute().parent, f"libkernels_{device_type}.so"
    return [path for path in (here / name, here.parent / "bazel-bin" / "kernels" / name) if path.exists()]


def _find(device_type: str) -> Path:
    if device_type not in ("cpu", "cuda"):
        raise NotImplementedError(f"kernels has no back end for {device_type}: it has cpu and cuda.")
    if not (found := _candidates(device_type)):
        config = " --config=cuda" * (device_type == "cuda")
        raise ImportError(f"libkernels_{device_type}.so is not built: run tools/bazel build //kernels:ops{config}.")
    return found[0]


@functools.cache
def library(device_type: str) -> Library:
    return Library(device_type)


@functools.cache
def any_library() -> Library:
    """For what does not depend on the device."""
    return library("cuda" if _candidates("cuda") and not _candidates("cpu") else "cpu")


def _bad_dtype(name: str, dtype: torch.dtype) -> ValueError:
    return ValueError(f"{name} is {dtype}, but must be float32, float64, float16 or bfloat16")


def describe(name: str, shape: Sequence[int], dtype: torch.dtype, pointer: int = 0) -> bytes:
    """A KernelsTensor."""
    try:
        return _TENSOR_OF_RANK[len(shape)](pointer, DTYPES[dtype], len(shape), *shape)
    except KeyError:
        raise _bad_dtype(name, dtype) from None
    except IndexError:
        raise ValueError(f"{name} has {len(shape)} dimensions, but at most 4 fit") from None
    except struct.error:
        raise ValueError(f"{name}'s shape must be 64-bit integers, not {tuple(shape)}") from None


# The result of these holds only an address: the caller keeps `dense` alive for as long as it is used.
def tensor(name: str, dense: torch.Tensor) -> bytes:
    return describe(name, dense.shape, dense.dtype, dense.data_ptr())


def vector(name: str, dense: torch.Tensor) -> bytes:
    try:
        return _TENSOR_OF_RANK[1](dense.data_ptr(), DTYPES[dense.dtype], 1, dense.numel())
    except KeyError:
        raise _bad_dtype(name, dense.dtype) from None


def workspace(dense: torch.Tensor | None) -> bytes | None:
    return None if dense is None else _POINTER_AND_WORD(dense.data_ptr(), dense.nbytes)


def conv2d(x: bytes, w: bytes, y: bytes, parameters: Sequence[Sequence[int]], direction: str) -> bytes:
    """A KernelsConv2d. `parameters` are the stride, the padding and the dilation."""
    if direction not in DIRECTIONS:
        raise ValueError(f"direction is {direction!r}, but must be one of {', '.join(DIRECTIONS)}")
    stride, padding, dilation = parameters
    if not len(stride) == len(padding) == len(dilation) == 2:
        raise ValueError(f"stride, padding and dilation are {stride}, {padding} and {dilation}, but must be pairs")
    return x + w + y + _CONV_PARAMETERS(*stride, *padding, *dilation, DIRECTIONS.index(direction))
