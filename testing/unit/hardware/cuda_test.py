"""The order and logic of the CUDA policies, over a pretend torch.cuda. testing/suites/policies tests them on a GPU."""

import contextlib
import gc
from types import SimpleNamespace

import pytest
import torch

from devtest import Policy
from devtest.cases.lifecycle import torch_state
from devtest.hardware.cuda import CudaBackend


@pytest.fixture
def gpu(monkeypatch):
    state = SimpleNamespace(memory=0, workspace=0, garbage=0, stream=None, late_error=None, collections=0, seed=None)

    @contextlib.contextmanager
    def stream(chosen):
        state.stream = chosen
        yield
        state.stream = None

    def synchronize(index):
        if state.late_error:
            raise state.late_error

    def collect():
        state.garbage, state.collections = 0, state.collections + 1

    pretend = {
        "init": lambda: None,
        "is_initialized": lambda: True,
        "device_count": lambda: 1,
        "manual_seed_all": lambda seed: setattr(state, "seed", seed),
        "memory_allocated": lambda index: state.memory + state.workspace + state.garbage,
        "device": contextlib.nullcontext,
        "Stream": lambda index: "side",
        "stream": stream,
        "synchronize": synchronize,
    }
    for name, function in pretend.items():
        monkeypatch.setattr(torch.cuda, name, function)
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: setattr(state, "workspace", 0), raising=False)
    monkeypatch.setattr(gc, "collect", collect)
    saved = torch_state.snapshot()
    yield state
    torch_state.restore(saved)


def test_a_case_is_seeded_on_a_side_stream_without_tf32(gpu, monkeypatch):
    torch.backends.fp32_precision = "tf32"
    monkeypatch.setitem(torch.backends.ContextProp.__set__.__globals__, "flags_frozen", lambda: True)
    with CudaBackend().around_case(Policy(seed=5)):
        assert (gpu.seed, gpu.stream) == (5, "side")
        assert (torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32) == (False, False)
        assert torch.get_float32_matmul_precision() == "highest"
        assert torch.backends.cudnn.conv.fp32_precision == torch.backends.cuda.matmul.fp32_precision == "none"
        torch._C._set_fp32_precision_setter("generic", "all", "tf32")
        assert torch.backends.cudnn.conv.fp32_precision == torch.backends.cuda.matmul.fp32_precision == "tf32"
    assert gpu.collections == 0


def test_a_case_may_keep_the_default_stream(gpu):
    with CudaBackend().around_case(Policy(0, side_stream=False)):
        assert gpu.stream is None


def test_a_leak_fails_even_where_an_old_workspace_is_freed(gpu):
    gpu.workspace = 1024
    with pytest.raises(AssertionError, match="leaked 512 bytes on cuda:0"), CudaBackend().around_case(Policy(0)):
        gpu.memory += 512


@pytest.mark.parametrize(("kind", "collections"), [("workspace", 0), ("garbage", 1)])
def test_workspaces_and_garbage_are_no_leak(gpu, kind, collections):
    with CudaBackend().around_case(Policy(0)):
        setattr(gpu, kind, 4096)
    assert gpu.collections == collections


def test_a_failing_case_is_not_blamed_for_what_its_traceback_holds(gpu):
    with pytest.raises(KeyError), CudaBackend().around_case(Policy(0)):
        gpu.memory += 512
        raise KeyError


def test_a_late_error_blames_its_case_and_breaks_the_device(gpu):
    backend = CudaBackend()
    assert not backend.is_broken()
    with pytest.raises(RuntimeError, match="device-side assert"), backend.around_case(Policy(0)):
        gpu.late_error = RuntimeError("device-side assert triggered")
    assert backend.is_broken()


def test_a_device_error_is_told_once(gpu):
    with pytest.raises(torch.AcceleratorError) as caught, CudaBackend().around_case(Policy(0)):
        gpu.late_error = torch.AcceleratorError("again")
        raise torch.AcceleratorError("first")
    assert (str(caught.value), caught.value.__context__) == ("first", None)


def test_a_late_error_is_told_beside_a_failed_assertion(gpu):
    with pytest.raises(RuntimeError, match="late") as caught, CudaBackend().around_case(Policy(0)):
        gpu.late_error = RuntimeError("late")
        raise AssertionError
    assert isinstance(caught.value.__context__, AssertionError)


def test_an_isolated_case_may_break_the_device(gpu):
    with CudaBackend().around_case(Policy(0, isolated=True)):
        gpu.late_error = RuntimeError()
    assert CudaBackend().is_broken()


def test_cuda_that_is_available_with_no_device_is_no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES='' selects no GPU" in CudaBackend().problem()
    assert CudaBackend().facts()["gpus"] == 0


def test_the_weakest_of_the_gpus_that_cuda_counts_speaks_for_the_machine(monkeypatch):
    gpus = [
        SimpleNamespace(major=9, minor=0, total_memory=16 * 10**9),
        SimpleNamespace(major=8, minor=6, total_memory=2**36),
    ]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    # As with MIG: until CUDA starts, torch counts through NVML.
    counts = [3]
    monkeypatch.setattr(torch.cuda, "init", lambda: counts.append(2))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: counts[-1])
    monkeypatch.setattr(torch.cuda, "get_device_properties", gpus.__getitem__)
    facts = CudaBackend().facts()
    assert (facts["gpus"], facts["sm"], facts["gpu_memory"]) == (2, 86, "16.0GB")
