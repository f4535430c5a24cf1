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
"""The torch dtype of each numpy scalar type."""
torch_to_numpy_dtype_dict: dict[torch.dtype, type[Any]] = {
    **{dtype: numpy_type for numpy_type, dtype in numpy_to_torch_dtype_dict.items()},
    torch.bfloat16: np.float32,
    torch.complex32: np.complex64,
}
"""The numpy type of each dtype. bfloat16 and complex32, which numpy lacks, get the narrowest type that holds them."""


def custom_types(*dtypes: torch.dtype) -> Dtypes:
    """The `dtypes` that are given, as a group."""
    for dtype in dtypes:
        if not isinstance(dtype, torch.dtype):
            hint = "; unpack a group with *" if isinstance(dtype, tuple | list | set) else ""
            raise TypeError(f"expected a torch.dtype such as torch.float16, but got {dtype!r}{hint}")
    return dtypes


def empty_types() -> Dtypes:
    """The group with no dtype."""
    return ()


def floating_types() -> Dtypes:
    """float32 and float64."""
    return (torch.float32, torch.float64)


def floating_types_and(*dtypes: torch.dtype) -> Dtypes:
    """float32, float64 and `dtypes`."""
    return floating_types() + custom_types(*dtypes)


def floating_types_and_half() -> Dtypes:
    """float32, float64 and float16."""
    return floating_types_and(torch.float16)


def complex_types() -> Dtypes:
    """complex64 and complex128."""
    return (torch.complex64, torch.complex128)


def complex_types_and(*dtypes: torch.dtype) -> Dtypes:
    """complex64, complex128 and `dtypes`."""
    return complex_types() + custom_types(*dtypes)


def floating_and_complex_types() -> Dtypes:
    """float32, float64, complex64 and complex128."""
    return floating_types() + complex_types()


def floating_and_complex_types_and(*dtypes: torch.dtype) -> Dtypes:
    """`floating_and_complex_types()` and `dtypes`."""
    return floating_and_complex_types() + custom_types(*dtypes)


def double_types() -> Dtypes:
    """float64 and complex128."""
    return (torch.float64, torch.complex128)


def integral_types() -> Dtypes:
    """uint8, int8, int16, int32 and int64: as in PyTorch, without uint16, uint32 and uint64."""
    return (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def integral_types_and(*dtypes: torch.dtype) -> Dtypes:
    """`integral_types()` and `dtypes`."""
    return integral_types() + custom_types(*dtypes)


def all_types() -> Dtypes:
    """`floating_types()` and `integral_types()`."""
    return floating_types() + integral_types()


def all_types_and(*dtypes: torch.dtype) -> Dtypes:
    """`all_types()` and `dtypes`."""
    return all_types() + custom_types(*dtypes)


def all_types_and_half() -> Dtypes:
    """`all_types()` and float16."""
    return all_types_and(torch.float16)


def all_types_and_complex() -> Dtypes:
    """`all_types()` and `complex_types()`."""
    return all_types() + complex_types()


def all_types_and_complex_and(*dtypes: torch.dtype) -> Dtypes:
    """`all_types_and_complex()` and `dtypes`."""
    return all_types_and_complex() + custom_types(*dtypes)


def float8_types() -> Dtypes:
    """The four float8 formats with a sign: e4m3fn, e4m3fnuz, e5m2 and e5m2fnuz."""
    return (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz)


def float8_types_and(*dtypes: torch.dtype) -> Dtypes:
    """`float8_types()` and `dtypes`."""
    return float8_types() + custom_types(*dtypes)


def all_types_complex_float8_and(*dtypes: torch.dtype) -> Dtypes:
    """`all_types_and_complex()`, `float8_types()` and `dtypes`."""
    return all_types_and_complex() + float8_types_and(*dtypes)


def get_all_int_dtypes() -> list[torch.dtype]:
    """`integral_types()` as a list."""
    return list(integral_types())


def get_all_fp_dtypes(include_half: bool = True, include_bfloat16: bool = True) -> list[torch.dtype]:
    """float32 and float64, with float16 if `include_half` and bfloat16 if `include_bfloat16`."""
    return [*floating_types(), *_when(include_half, torch.float16), *_when(include_bfloat16, torch.bfloat16)]


def get_all_complex_dtypes(include_complex32: bool = False) -> list[torch.dtype]:
    """complex64 and complex128, with complex32 if `include_complex32`."""
    return [*_when(include_complex32, torch.complex32), *complex_types()]


def get_all_qint_dtypes() -> list[torch.dtype]:
    """The five quantized dtypes."""
    return [torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4]


def get_all_dtypes(
    include_half: bool = True,
    include_bfloat16: bool = True,
    include_bool: bool = True,
    include_complex: bool = True,
    include_complex32: bool = False,
    include_qint: bool = False,
) -> list[torch.dtype]:
    """`all_types()` as a list, with the dtypes that are asked for.

    Args:
        include_half: Adds float16.
        include_bfloat16: Adds bfloat16.
        include_bool: Adds bool.
        include_complex: Adds complex64 and complex128.
        include_complex32: With `include_complex`, adds complex32.
        include_qint: Adds the quantized dtypes.
    """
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
    """`cpu`, and `cuda` if a GPU is visible."""
    # CUDA can call itself available with no device visible.
    return ["cpu", "cuda"] if torch.cuda.is_available() and torch.cuda.device_count() else ["cpu"]


def is_integral(dtype: torch.dtype) -> bool:
    """Whether `dtype` holds plain whole numbers. bool counts; quantized dtypes do not."""
    return dtype in _INTEGRAL


def is_quantized(dtype: torch.dtype) -> bool:
    """Whether `dtype` is one of `get_all_qint_dtypes()`."""
    return dtype in get_all_qint_dtypes()


def _when(wanted: bool, *dtypes: torch.dtype) -> Dtypes:
    return dtypes if wanted else ()


_INTEGRAL = frozenset(integral_types_and(torch.bool, torch.uint16, torch.uint32, torch.uint64))
