import pytest
import torch

import devtest
from devtest import Backend, dtypes, register_backend, requires, tol
from devtest.cases.expansion import members


def test_a_requirement_binds_only_its_devices(run, pretend_gpu):
    pretend_gpu(cudnn=6021)

    class TestNeeds(devtest.TestCase):
        @devtest.skipCUDAIfCudnnVersionLessThan(7000)
        def test_cudnn(self, device): ...

        @requires("gpu", "sm>=80")
        def test_met(self, device):
            assert (self.has_cudnn(), self.cudnn_version) == (
                (True, 6021) if self.device_type == "cuda" else (False, None)
            )

        @devtest.deviceCountAtLeast(2)
        def test_two(self, devices): ...

        @devtest.deviceCountAtLeast(1)
        def test_one(self, devices):
            assert devices == ["cpu"]

        @devtest.largeTensorTest("2GB", "cuda")
        def test_large(self, device): ...

    assert {name: text for name, text in run(TestNeeds).items() if text != "passed"} == {
        "test_cudnn_cuda": "skipped: requires cudnn>=7000, found cudnn==6021",
        "test_two_cpu": "skipped: requires 2 cpu devices, found 1",
        "test_two_cuda": "skipped: requires gpus>=2, found gpus==1",
        "test_large_cpu": "skipped: requires 2GiB free on cuda, found 1GiB",
        "test_large_cuda": "skipped: requires 2GiB free on cuda, found 1GiB",
    }


@pytest.mark.parametrize(
    ("condition", "skips"), [(1, True), ([0], True), (torch.ones(1), True), (None, False), ("yes", True), ("no", False)]
)
def test_a_condition_need_not_be_a_bool(run, condition, skips):
    class TestIf(devtest.TestCase):
        yes, no = True, False

        @devtest.skipCUDAIf(True, "other device")
        @devtest.skipCPUIf(condition, "because")
        def test_a(self, device): ...

    assert run(TestIf) == {"test_a_cpu": "skipped: because" if skips else "passed"}


def test_memory_on_another_accelerator_does_not_skip_this_one(run, pretend_gpu):
    class TestLarge(devtest.TestCase):
        @devtest.largeTensorTest("1GB", "xpu")
        def test_a(self, device): ...

    pretend_gpu()
    assert {name: text.partition(":")[0] for name, text in run(TestLarge).items()} == {
        "test_a_cpu": "skipped",
        "test_a_cuda": "passed",
    }


def test_skips_work_on_helpers_and_plain_cases(run, run_plain):
    class TestHelper(devtest.TestCase):
        @devtest.onlyCUDA
        def check(self): ...

        def test_a(self, device):
            self.check()

    class TestPlain(devtest.TestCase):
        @requires("cudnn")
        def test_a(self): ...

    assert run(TestHelper) == {"test_a_cpu": "skipped: runs only on cuda"}
    assert run_plain(TestPlain) == {"test_a": "skipped: requires cudnn, found no cudnn: there is none"}


def test_a_backend_overrides_dtypes_skips_and_tolerances(run, use_settings):
    @register_backend
    class Npu(Backend):
        name = "npu"

        def dtypes(self, test, declared):
            return [dtype for dtype in declared if dtype is not torch.double]

        def skip_reason(self, test, dtype):
            return "no integers" if (test, dtype) == ("TestT.test_a", torch.int) else None

        def tolerance(self, test, dtype):
            return tol(atol=0.5, rtol=0)

    class TestT(devtest.TestCase):
        @dtypes(torch.float, torch.double, torch.int)
        def test_a(self, device, dtype):
            self.assertEqual(torch.tensor(1.0), torch.tensor(1.25))

    use_settings(devices=("npu",))
    assert run(TestT) == {"test_a_npu_float32": "passed", "test_a_npu_int32": "skipped: no integers"}


@pytest.mark.parametrize("is_rocm", [False, True])
def test_each_device_decorator_binds_its_own_device(run, use_settings, pretend_gpu, monkeypatch, is_rocm):
    pretend_gpu(rocm=is_rocm, magma=False)
    monkeypatch.setattr(torch.version, "hip", "6.0" if is_rocm else None)
    use_settings(devices=("cpu", "cuda", "meta"))
    names = "skipMeta skipIfRocm skipCUDAIfRocm onlyNativeDeviceTypes expectedFailureCUDA expectedFailureMeta"

    def test(self, device):
        assert self.no_magma and self.get_primary_device() == device

    tests = {f"test_{name}": getattr(devtest, name)(test) for name in names.split()}
    found = run(type("TestWhere", (devtest.TestCase,), tests))
    on_rocm = ["skipIfRocm_cpu", "skipIfRocm_cuda", "skipIfRocm_meta", "skipCUDAIfRocm_cuda"] * is_rocm
    assert {name[5:]: text.partition(":")[0] for name, text in found.items() if text != "passed"} == {
        **dict.fromkeys(["skipMeta_meta", *on_rocm], "skipped"),
        **dict.fromkeys(["expectedFailureCUDA_cuda", "expectedFailureMeta_meta"], "failed"),
    }
    assert len(found) == 18


def test_a_skip_from_set_up_class_applies_after_a_runner_has_listed_the_cases(run_plain):
    class TestLate(devtest.TestCase):
        @classmethod
        def setUpClass(cls):
            devtest.skipCPUIf(True, "found out late")(cls)

        def test_a(self): ...

    members.cases_of(TestLate)
    assert run_plain(TestLate) == {"test_a": "skipped: found out late"}


def test_a_late_skip_goes_on_a_devices_class(run_plain):
    class TestT(devtest.TestCase):
        is_off = True

        def test_a(self, device): ...

    scope = {}
    devtest.instantiate_device_type_tests(TestT, scope)
    assert run_plain(devtest.skipCPUIf("is_off", "off")(scope["TestTCPU"])) == {"test_a_cpu": "skipped: off"}
