"""Finding GPUs, over stand-ins for NVML, CUDA's driver library and AMD's kernel driver."""

import os
import subprocess

import pynvml
import pytest

from devtest.hardware import gpus
from devtest.hardware.cuda import CudaBackend

# It has two devices, whose UUIDs are all 01 and all 00.
LIBCUDA = """
int cuInit(int flags) { return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGet(int* device, int index) { *device = 1 - index; return 0; }
int cuDeviceGetUuid_v2(char* uuid, int device) { __builtin_memset(uuid, device, 16); return 0; }
"""
FIRST, SECOND = "01010101-0101-0101-0101-010101010101", "00000000-0000-0000-0000-000000000000"


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    kept = {name: value for name, value in os.environ.items() if name not in gpus.VISIBILITY_VARIABLES}
    monkeypatch.setattr(os, "environ", kept)


@pytest.fixture
def nvidia(monkeypatch):
    """Takes each GPU's UUID, model and whether it has MIG on, or None for one that is off limits."""

    def install(*found):
        def handle(index):
            if not found[index]:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
            return found[index]

        def mig_mode(gpu):
            if not gpu[2]:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return [1, 1]

        answers = {
            "Init": lambda: None,
            "Shutdown": lambda: None,
            "DeviceGetCount": lambda: len(found),
            "DeviceGetHandleByIndex": handle,
            "DeviceGetUUID": lambda gpu: gpu[0],
            "DeviceGetName": lambda gpu: gpu[1],
            "DeviceGetMigMode": mig_mode,
            "SystemGetCudaDriverVersion": lambda: 13000,
            "SystemGetDriverVersion": lambda: "580",
        }
        for name, answer in answers.items():
            monkeypatch.setattr(pynvml, f"nvml{name}", answer)
        monkeypatch.setattr(gpus, "is_rocm", lambda: False)

    return install


def visible(**variables):
    os.environ.update(variables)
    return [(gpu.selector, gpu.uuid) for gpu in gpus.visible()]


@pytest.mark.parametrize(
    ("variable", "selectors"),
    [
        (None, ["GPU-aa11", "GPU-ab22"]),
        ("", []),
        ("1, 0", ["1", "0"]),
        ("1,7,0", ["1"]),
        ("GPU-ab", ["GPU-ab"]),
        ("GPU-a", []),
        ("MIG-cc33", ["MIG-cc33"]),
        ("-1", []),
    ],
)
def test_selection_follows_cudas_rules(variable, selectors):
    assert [each.selector for each in gpus.select(["GPU-aa11", "GPU-ab22"], variable)] == selectors


def test_a_jetson_is_selected_by_its_index(nvidia):
    nvidia(("54d0709b-00", "Orin", False))
    assert visible() == visible(CUDA_VISIBLE_DEVICES="0") == [("0", "54d0709b-00")]


def test_a_gpu_that_is_off_limits_is_left_out(nvidia):
    nvidia(("GPU-aa", "H100", False), None, ("GPU-cc", "H100", False))
    assert visible() == [("GPU-aa", "aa"), ("GPU-cc", "cc")]
    assert visible(CUDA_VISIBLE_DEVICES="1") == [("1", "cc")]


@pytest.mark.parametrize(
    ("found", "variables"),
    [
        ([("GPU-aa", "A100", True)] * 3, {}),
        ([(f"GPU-{SECOND}", "T4", False), (f"GPU-{FIRST}", "H100", False)], {"CUDA_VISIBLE_DEVICES": "0,1"}),
    ],
    ids=["mig", "mixed_models"],
)
def test_cuda_is_asked_where_nvml_would_mislead(nvidia, tmp_path, found, variables):
    compile_it = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compile_it, input=LIBCUDA, text=True, check=True)
    nvidia(*found)
    with pytest.MonkeyPatch.context() as patch:
        run = subprocess.run
        patch.setattr(subprocess, "run", lambda *a, **k: run(*a, env={"LD_LIBRARY_PATH": tmp_path}, **k))
        assert visible(**variables) == [("0", FIRST), ("1", SECOND)]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, [("0", 10), ("1", 129), ("2", 12)]),
        ({"ROCR_VISIBLE_DEVICES": "2,0"}, [("0", 12), ("1", 10)]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-000000000000000c,1", "HIP_VISIBLE_DEVICES": "1"}, [("1", 129)]),
        ({"CUDA_VISIBLE_DEVICES": "2"}, [("2", 12)]),
        ({"CUDA_VISIBLE_DEVICES": "2", "HIP_VISIBLE_DEVICES": "0"}, [("0", 10)]),
    ],
)
def test_amd_gpus_have_one_identity_under_every_variable(monkeypatch, tmp_path, variables, expected):
    # A CPU, two GPUs, one whose device file is not in this container, and a third.
    nodes = {0: (0, 0, 0), 1: (304, 128, 10), 2: (304, 129, 0), 3: (304, 130, 11), 10: (304, 131, 12)}
    for node, values in nodes.items():
        (tmp_path / str(node)).mkdir()
        (tmp_path / f"{node}/properties").write_text("simd_count {}\ndrm_render_minor {}\nunique_id {}".format(*values))
    for minor in (128, 129, 131):
        (tmp_path / f"renderD{minor}").touch()
    for name, value in {"AMD_TOPOLOGY": tmp_path, "AMD_DEVICES": tmp_path, "is_rocm": lambda: True}.items():
        monkeypatch.setattr(gpus, name, value)
    assert visible(**variables) == [(selector, f"{number:016x}") for selector, number in expected]

    last = gpus.visible()[-1]
    CudaBackend().show_only([last.selector])
    assert gpus.visible() == [last]
