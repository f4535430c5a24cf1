import traceback

import pytest
import torch

from devtest import Checker, CheckFailure, Input, UsageError, load_inputs
from devtest.checker.execution import devices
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


def test_an_operator_that_kills_the_device_on_one_layout_is_reported_once(monkeypatch, tmp_path):
    faults = []

    def synchronize(device):
        if faults:
            raise RuntimeError(faults[0])

    def op(x):
        if x.stride() == (8, 1):
            faults.append("CUDA error: misaligned address")
            raise RuntimeError("no kernel found to launch")
        return 2 * x

    monkeypatch.setattr(devices, "synchronize", synchronize)
    with pytest.raises(CheckFailure, match="x padded") as caught:
        Checker(op, lambda x: 2 * x, output_dir=tmp_path).check(x=Input((5, 7)))
    text = "".join(traceback.format_exception(caught.value))
    assert "During handling" not in text and "had failed: CUDA error: misaligned address" in text
    assert caught.value.device_failed and load_inputs(caught.value.folder)["x"].shape == (5, 7)
