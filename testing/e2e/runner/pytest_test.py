"""The pytest plugin, and pytest-style files under devtest's own runner."""

import json
import uuid
from pathlib import Path

import pytest

from testing.e2e import processes
from testing.e2e.processes import NO_GPU, PRETEND_GPU, kinds

GENERIC = """
from absl import flags
SIZE = flags.DEFINE_integer("size", 1, "")
class TestT(TestCase):
    @dtypes(torch.half, torch.float)
    def test_a(self, device, dtype): assert SIZE.value == 3
    @requires("magma")
    @isolated
    def test_ab(self, device): assert SIZE.value == 3
    @slowTest
    def test_slow(self, device): ...
"""

FUNCTIONS = """
import pytest
from devtest import expectedFailureCPU

@pytest.fixture
def x(device):
    return torch.rand((), device=device)

@dtypes(torch.half, torch.float)
@pytest.mark.parametrize("n", [5])
def test_f(device, dtype, n, x, tmp_path):
    with open("draws", "a") as file: print(x.item(), file=file)
    torch.set_default_dtype(torch.double)
    assert dtype is torch.half and x.dtype is torch.float

@pytest.mark.parametrize("device", ["mine"])
def test_own(device): assert device == "mine"

@requires("cudnn>=99")
def test_needs(): ...

@expectedFailureCPU
def test_misspelt(device): trch

class TestMethods:
    @parametrize("n", [1])
    def test_m(self, n, device): assert (type(self), n, device) == (TestMethods, 1, "cpu")
"""


def test_a_project_that_does_not_use_devtest_pays_nothing(run_pytest, tmp_path):
    source = """
        import sys, pytest
        @pytest.fixture
        def device(): return 1
        def test_a(device): assert "torch" not in sys.modules
    """
    processes.write(tmp_path, {"a_test.py": source})
    assert run_pytest("a_test.py::test_a", DEVTEST_SLOW="nonsense")[1] == {"test_a": "passed"}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["a_test.py::TestT::test_a", "--test_dtypes=half"], "a_cpu_float16 a_cuda_float16"),
        (["-m", "not gpu and not slow", "--strict-markers", "-n2"], "a_cpu_float16 a_cpu_float32 ab_cpu"),
        (["a_test.py::TestTCUDA", "-m", "magma"], "ab_cuda"),
    ],
)
def test_selecting(module, run_pytest, words, expected):
    module(GENERIC)
    result, found = run_pytest(*words, "--test_arg=--size=3", **PRETEND_GPU)
    assert (result.returncode, found) == (0, {f"test_{name}": "passed" for name in expected.split()}), result.stdout


@pytest.mark.parametrize(("name", "code"), [("test_missing", 4), ("test_slow", 5)])
def test_nothing_run_is_not_green(module, run_pytest, name, code):
    module(GENERIC)
    assert run_pytest(f"a_test.py::TestT::{name}")[0].returncode == code


def test_functions_get_the_same_treatment_under_both_runners(module, run_pytest, run_file, tmp_path):
    module(FUNCTIONS)
    expected = {
        "test_f[5-cpu_float16]": "passed",
        "test_f[5-cpu_float32]": "failure",
        "test_own[mine]": "passed",
        "test_needs": "skipped",
        "test_misspelt[cpu]": "failure",
        "test_m[n_1_cpu]": "passed",
    }
    for _, found in (run_pytest(**NO_GPU), run_file(**NO_GPU)):
        assert kinds(found) == expected
    draws = (tmp_path / "draws").read_text().split()
    assert len(set(draws)) == 2 and draws == draws[:2] * 2


def test_more_xdist_workers_than_slots_take_turns(module, run_pytest, tmp_path):
    module("""
        class TestT(TestCase):
            @parametrize("n", range(6))
            def test_alone(self, device, n):
                os.mkdir("in_use")
                time.sleep(0.1)
                os.rmdir("in_use")
    """)
    gpu = f"pretend-{uuid.uuid4()}"
    variables = {**PRETEND_GPU, "PRETEND_GPU": json.dumps({"names": [gpu]}), "DEVTEST_GPU_SLOTS": 1}
    result, found = run_pytest("-n2", "--test_devices=cuda", **variables)
    locks = list(Path("/dev/shm").glob(f"devtest-{gpu}.*"))
    for lock in locks:
        lock.unlink()
    assert locks and list(found.values()) == ["passed"] * 6, result.stdout


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 1"}, "it ended with"),
        ({"a_test.py": "import pytest\ndef test_a(): ...\ndef load_tests(*_): ..."}, "defines load_tests"),
        (
            {
                "a_test.py": """
                    class TestA:
                        class TestErrors:
                            def test_x(self): assert False
                    class TestB:
                        class TestErrors:
                            def test_x(self): ...
                """
            },
            "FAILED  ] TestA.TestErrors.test_x",
        ),
    ],
)
def test_the_runner_loses_no_failure_of_a_pytest_style_file(python, tmp_path, files, message):
    processes.write(tmp_path, {"a_test.py": "def test_a(): ...", **files})
    result = python("-m", "devtest.runner", "a_test.py")
    assert result.returncode in (1, 2) and message in result.stdout
