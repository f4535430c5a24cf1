import pytest
import torch

from devtest import Checker, Input, UsageError
from devtest.checker.execution.devices import is_fault


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("CUDA error: misaligned address", True),
        ("Triton Error [CUDA]: invalid argument", True),
        ("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", True),
        ("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED", False),
        ("x has a misaligned address", False),
    ],
)
def test_a_fault_is_told_from_a_refusal(text, expected):
    assert is_fault(RuntimeError(text), torch.device("cpu")) is expected


@pytest.mark.parametrize("name", ["cdua", "cuda:99"])
def test_an_absent_device_is_a_mistake_and_no_bug(name):
    checker = Checker(lambda x: x, lambda x: x, name)
    with pytest.raises(UsageError, match="cannot be used"):
        checker.check(x=Input(3))
