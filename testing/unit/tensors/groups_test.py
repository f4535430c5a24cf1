import numpy as np
import pytest
import torch

import devtest

FLOATS, COMPLEX, INTEGERS = "float32 float64", "complex64 complex128", "uint8 int8 int16 int32 int64"
FLOAT8 = "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz"
QUANTIZED = "qint8 quint8 qint32 quint4x2 quint2x4"


@pytest.mark.parametrize(
    ("name", "arguments", "wanted"),
    [
        ("empty_types", [], ""),
        ("double_types", [], "float64 complex128"),
        ("custom_types", [torch.bool], "bool"),
        ("floating_types_and_half", [], f"{FLOATS} float16"),
        ("complex_types_and", [torch.bool], f"{COMPLEX} bool"),
        ("floating_and_complex_types_and", [torch.bool], f"{FLOATS} {COMPLEX} bool"),
        ("integral_types_and", [torch.bool], f"{INTEGERS} bool"),
        ("all_types_and_half", [], f"{FLOATS} {INTEGERS} float16"),
        ("all_types_and_complex_and", [torch.bool], f"{FLOATS} {INTEGERS} {COMPLEX} bool"),
        ("all_types_complex_float8_and", [torch.bool], f"{FLOATS} {INTEGERS} {COMPLEX} {FLOAT8} bool"),
        ("get_all_dtypes", [], f"{INTEGERS} {FLOATS} float16 bfloat16 bool {COMPLEX}"),
        (
            "get_all_dtypes",
            [False, False, False, True, True, True],
            f"{INTEGERS} {FLOATS} complex32 {COMPLEX} {QUANTIZED}",
        ),
        ("get_all_int_dtypes", [], INTEGERS),
        ("get_all_math_dtypes", ["cpu"], f"{INTEGERS} {FLOATS} {COMPLEX}"),
        ("get_all_math_dtypes", [torch.device("cuda:1")], f"{INTEGERS} {FLOATS} float16 {COMPLEX}"),
    ],
)
def test_members_and_order(name, arguments, wanted):
    kind = list if name.startswith("get_all") else tuple
    assert getattr(devtest, name)(*arguments) == kind(getattr(torch, dtype) for dtype in wanted.split())


def test_a_group_that_was_not_unpacked():
    with pytest.raises(TypeError, match="unpack"):
        devtest.floating_types_and(devtest.complex_types())


def test_kinds():
    dtypes = [torch.bool, torch.uint64, torch.int8, torch.qint8, torch.half, torch.complex64]
    assert [devtest.is_integral(dtype) for dtype in dtypes] == [True, True, True, False, False, False]
    assert [dtype for dtype in dtypes if devtest.is_quantized(dtype)] == [torch.qint8]


def test_numpy_dtypes():
    for numpy_type, dtype in devtest.numpy_to_torch_dtype_dict.items():
        assert torch.from_numpy(np.zeros(1, numpy_type)).dtype == dtype
        assert devtest.torch_to_numpy_dtype_dict[dtype] is numpy_type


def test_cuda_with_no_device_is_not_listed(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert devtest.get_all_device_types() == ["cpu"]
