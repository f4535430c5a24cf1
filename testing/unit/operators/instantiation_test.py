import re
import unittest

import pytest
import torch

from devtest import UsageError, expectedFailureCPU, instantiate_operator_tests, this_process
from devtest.cases.expansion.members import FAMILIES
from devtest.settings import Target


def rms_norm(x):
    return x * 2


def instantiated(*operators, scope=None, **options):
    scope = {"__name__": "some_test", **(scope or {})}
    instantiate_operator_tests(operators, scope, **options)
    return {name: each for name, each in scope.items() if name.startswith("Test")}


def cases(cls):
    return set(unittest.defaultTestLoader.getTestCaseNames(cls))


def run(cls, name):
    result = unittest.TestResult()
    unittest.TestSuite([cls(name)]).run(result)
    return result


def test_a_case_for_each_aspect_that_applies_on_each_device_and_dtype(declare, pretend_gpu):
    pretend_gpu()
    classes = instantiated(declare(rms_norm, dtypes=[torch.bfloat16, torch.int32]))
    assert set(classes) == {"TestRmsNormCPU", "TestRmsNormCUDA"}
    on_cpu, on_cuda = cases(classes["TestRmsNormCPU"]), cases(classes["TestRmsNormCUDA"])
    assert {"test_sizes_cuda_bfloat16", "test_sizes_cuda_int32", "test_graph_cuda_int32"} <= on_cuda
    assert "test_nan_cpu_bfloat16" in on_cpu
    assert not [name for name in on_cpu if "graph" in name or "gradients" in name or name == "test_nan_cpu_int32"]


def test_dtypes_by_device(declare, pretend_gpu):
    pretend_gpu()
    classes = instantiated(declare(rms_norm, dtypes={"CPU": [torch.float], "cuda": [torch.half]}))
    assert {name.rpartition("_")[2] for name in cases(classes["TestRmsNormCUDA"])} == {"float16"}
    assert set(instantiated(declare(rms_norm, dtypes={"cuda": torch.half}))) == {"TestRmsNormCUDA"}


def test_a_bazel_rule_for_the_cpu_alone_is_left_with_no_case_that_it_cannot_run(declare, use_settings):
    use_settings(target=Target("cpu", ("cpu",)))
    scope = {}
    instantiate_operator_tests(declare(rms_norm), scope)
    assert [family.scope.only_for for family in scope[FAMILIES]] == [("cpu",)]


def test_a_refusal_is_a_skip_with_its_reason(declare, no_gpu):
    (cls,) = instantiated(declare(lambda x: x * 2 + 0 * x.data_ptr())).values()
    assert run(cls, "test_vmap_cpu_float32").skipped[0][1].startswith("refused: every tensor batched")
    assert run(cls, "test_compile_inductor_cpu_float32").skipped[0][1].startswith("slow")


def test_a_decorator_goes_on_one_aspect(declare, no_gpu):
    operator = declare(lambda x: x * 3, decorators={"values": expectedFailureCPU, "nan": [unittest.skip("later")]})
    (cls,) = instantiated(operator).values()
    assert run(cls, "test_values_cpu_float32").expectedFailures
    assert run(cls, "test_nan_cpu_float32").skipped[0][1] == "later"
    assert run(cls, "test_reruns_cpu_float32").failures


def test_the_log_and_the_properties_tell_what_makes_no_case(declare, no_gpu, capsys, monkeypatch):
    recorded = {}
    monkeypatch.setattr(this_process, "record_property", recorded.__setitem__)
    (cls,) = instantiated(declare(rms_norm)).values()
    assert run(cls, "test_values_cpu_float32").wasSuccessful()
    assert recorded["aspect/rms_norm/values"] == "passed"
    assert recorded["aspect/rms_norm/graph"] == "not applicable: cpu has no CUDA graphs"
    assert re.match(r"rms_norm on cpu in float32: not applicable: .*graph \(cpu has no", capsys.readouterr().out)


def test_operators_with_no_name_of_their_own_go_by_their_variables(declare, no_gpu):
    scope = dict(twice=declare(lambda x: x * 2), first=declare(rms_norm), second=declare(rms_norm))
    assert set(instantiated(*scope.values(), scope=scope)) == {"TestTwiceCPU", "TestFirstCPU", "TestSecondCPU"}


def test_one_operator_never_hides_another(declare):
    with pytest.raises(UsageError, match="would both make the class TestRmsNorm"):
        instantiated(declare(rms_norm), declare(rms_norm))


def test_bad_calls(declare):
    with pytest.raises(UsageError, match="call it as"):
        instantiated()
    with pytest.raises(UsageError, match="leave no device"):
        instantiated(declare(rms_norm), only_for="cpu", except_for="cpu")
