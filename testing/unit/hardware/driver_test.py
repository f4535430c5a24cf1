import pytest

from devtest.hardware import driver
from devtest.hardware.driver import Driver, Gpu

GPUS = (Gpu("GPU-aa11", "H100"), Gpu("GPU-ab22", "H100"))


@pytest.mark.parametrize(
    ("torch_cuda", "found", "visible", "reason"),
    [
        (None, Driver("580", (13, 0), GPUS), None, "built without CUDA"),
        ("13.0", "Driver Not Loaded", None, "no NVIDIA driver answers (NVML: Driver Not Loaded)"),
        ("13.0", Driver("580", (13, 0), ()), None, "finds no GPU"),
        ("13.0", Driver("550", (12, 4), GPUS), None, "runs CUDA up to 12.4, but torch needs 13.0"),
        ("13.0", Driver("580", (13, 0), GPUS), "", "CUDA_VISIBLE_DEVICES='' selects no GPU"),
        ("12.8", Driver("550", (12, 4), GPUS), None, "CUDA does not start"),
    ],
)
def test_why_no_gpu_is_usable(torch_cuda, found, visible, reason):
    assert reason in driver.explain_no_gpu("2.13", torch_cuda, found, visible)
    assert ";" not in driver.explain_no_gpu("2.13", torch_cuda, found, visible)
