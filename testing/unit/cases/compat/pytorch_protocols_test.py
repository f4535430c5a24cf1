"""Runs one file under PyTorch's framework and, with other imports, under devtest's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("expecttest", reason="PyTorch's framework imports it")


@pytest.fixture(scope="module")
def verdicts():
    # In a process of its own: importing PyTorch's framework freezes torch.backends for good.
    root = Path(__file__).parents[4]
    environ = {key: value for key, value in os.environ.items() if not key.startswith(("DEVTEST_", "TEST_"))}
    environ |= {"PYTHONPATH": os.pathsep.join([str(root), *sys.path]), "PYTORCH_TESTING_DEVICE_EXCEPT_FOR": "cuda"}
    command = [sys.executable, "-m", "testing.unit.cases.compat.both_frameworks"]
    process = subprocess.run(command, env=environ, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


def test_names_and_verdicts_are_pytorchs(verdicts):
    assert verdicts["devtest"] == verdicts["pytorch"]


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("test_order_0123_neg_n_1_cpu_float32", "passed"),
        ("test_order_3210_n_1_neg_cpu_float32", "passed"),
        ("test_order_3210_n_2_neg_cpu_float32", "skipped"),
        ("test_overrides_abs_cpu_float32", "passed"),
        ("test_overrides_neg_cpu_float32", "failed"),
        ("test_skipped_ops_neg_cpu_float32", "skipped"),
        ("test_skipped_ops_abs_cpu_float32", "expected"),
        ("test_their_dtypes_cpu_int8", "passed"),
        ("test_beats_set_up_cpu_float32", "passed"),
        ("test_adapted_n_1_twice_cpu", "passed"),
        ("test_on_their_base_cpu_float32", "passed"),
        ("test_lazy_lazy", "passed"),
    ],
)
def test_the_comparison_covers(verdicts, name, verdict):
    if "skipped_ops" in name and name not in verdicts["pytorch"] and torch.__version__ < "2.13":
        pytest.skip("this torch has no such skipOps")
    assert verdicts["devtest"][name] == verdict
