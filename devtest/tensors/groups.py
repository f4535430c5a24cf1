"""Groups of dtypes, named after PyTorch's C++ dispatch macros."""

from typing import Any

import numpy as np
import torch

Dtypes = tuple[torch.dtype, ...]

numpy_to_torch_dtype_dict: dict[type[Any], torch.dtype] = {
    np.dtype(name).type: getattr(torch, name)
    for name in (
        *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}
# numpy lacks the last two, so they map to the narrowest type that holds all their values.
torch_to_numpy_dtype_dict: dict[torch.dtype, type[Any]] = {
    **{dtype: numpy_type for numpy_type, dtype in numpy_to_torch_dtype_dict.items()},
    torch.bfloat16: np.float32,
    torch.complex32: np.complex64,
}


def custom_types(*dtypes: torch.dtype) -> Dtypes:
    for dtype in dtypes:
        if not isinstance(dtype, torch.dtype):
            hint = "; unpack a group with *" if isinstance(dtype, tuple | list | set) else ""
            raise TypeError(f"expected a torch.dtype such as torch.float16, but got {dtype!r}{hint}")
    return dtypes


def empty_types() -> Dtypes:
    return ()


def floating_types() -> Dtypes:
    return (torch.float32, torch.float64)


def floating_types_and(*dtypes: torch.dtype) -> Dtypes:
    return floating_types() + custom_types(*dtypes)


def floating_types_and_half() -> Dtypes:
    return floating_types_and(torch.float16)


def complex_types() -> Dtypes:
    return (torch.complex64, torch.complex128)


def complex_types_and(*dtypes: torch.dtype) -> Dtypes:
    return complex_types() + custom_types(*dtypes)


def floating_and_complex_types() -> Dtypes:
    return floating_types() + complex_types()


def floating_and_complex_types_and(*dtypes: torch.dtype) -> Dtypes:
    return floating_and_complex_types() + custom_types(*dtypes)


def double_types() -> Dtypes:
    return (torch.float64, torch.complex128)


def integral_types() -> Dtypes:
    """As in PyTorch, without uint16, uint32 and uint64, which few operators support."""
    return (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def integral_types_and(*dtypes: torch.dtype) -> Dtypes:
    return integral_types() + custom_types(*dtypes)


def all_types() -> Dtypes:
    return floating_types() + integral_types()


def all_types_and(*dtypes: torch.dtype) -> Dtypes:
    return all_types() + custom_types(*dtypes)


def all_types_and_half() -> Dtypes:
    return all_types_and(torch.float16)


def all_types_and_complex() -> Dtypes:
    return all_types() + complex_types()


def all_types_and_complex_and(*dtypes: torch.dtype) -> Dtypes:
    return all_types_and_complex() + custom_types(*dtypes)


def float8_types() -> Dtypes:
    return (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz)


def float8_types_and(*dtypes: torch.dtype) -> Dtypes:
    return float8_types() + custom_types(*dtypes)


def all_types_complex_float8_and(*dtypes: torch.dtype) -> Dtypes:
    return all_types_and_complex() + float8_types_and(*dtypes)


def get_all_int_dtypes() -> list[torch.dtype]:
    return list(integral_types())


def get_all_fp_dtypes(include_half: bool = True, include_bfloat16: bool = True) -> list[torch.dtype]:
    return [*floating_types(), *_when(include_half, torch.float16), *_when(include_bfloat16, torch.bfloat16)]


def get_all_complex_dtypes(include_complex32: bool = False) -> list[torch.dtype]:
    return [*_when(include_complex32, torch.complex32), *complex_types()]


def get_all_qint_dtypes() -> list[torch.dtype]:
    return [torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4]


def get_all_dtypes(
    include_half: bool = True,
    include_bfloat16: bool = True,
    include_bool: bool = True,
    include_complex: bool = True,
    include_complex32: bool = False,
    include_qint: bool = False,
) -> list[torch.dtype]:
    return [
        *integral_types(),
        *get_all_fp_dtypes(include_half, include_bfloat16),
        *_when(include_bool, torch.bool),
        *_when(include_complex, *get_all_complex_dtypes(include_complex32)),
        *_when(include_qint, *get_all_qint_dtypes()),
    ]


def get_all_math_dtypes(device: str | torch.device) -> list[torch.dtype]:
    """The dtypes that arithmetic has always supported on `device`: float16 on CUDA only."""
    return get_all_dtypes(str(device).startswith("cuda"), include_bfloat16=False, include_bool=False)


def get_all_device_types() -> list[str]:
    # CUDA can call itself available with no device visible.
    return ["cpu", "cuda"] if torch.cuda.is_available() and torch.cuda.device_count() else ["cpu"]


def is_integral(dtype: torch.dtype) -> bool:
    """Whether `dtype` holds plain whole numbers. bool counts; quantized dtypes do not."""
    return dtype in _INTEGRAL


def is_quantized(dtype: torch.dtype) -> bool:
    return dtype in get_all_qint_dtypes()


def _when(wanted: bool, *dtypes: torch.dtype) -> Dtypes:
    return dtypes if wanted else ()


_INTEGRAL = frozenset(integral_types_and(torch.bool, torch.uint16, torch.uint32, torch.uint64))
