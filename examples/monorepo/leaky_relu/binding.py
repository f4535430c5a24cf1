"""The CUDA kernel, for torch tensors."""

import ctypes
from pathlib import Path

import torch

_kernel = ctypes.CDLL(str(Path(__file__).with_name("libleaky_relu.so"))).leaky_relu
_kernel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_float, ctypes.c_void_p]


def leaky_relu(x: torch.Tensor, out: torch.Tensor, slope: float) -> None:
    if not all(each.is_cuda and each.dtype == torch.float32 and each.is_contiguous() for each in (x, out)):
        raise ValueError("leaky_relu takes contiguous float32 CUDA tensors")
    if x.shape != out.shape or x.device != out.device:
        raise ValueError("x and out must have the same shape and device")
    with torch.cuda.device(x.device):
        error = _kernel(x.data_ptr(), out.data_ptr(), x.numel(), slope, torch.cuda.current_stream().cuda_stream)
    if error:
        raise RuntimeError(f"CUDA error {error} in launching leaky_relu")
