"""Whatever a case does to its process, it fails alone, and the results are whole."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from testing.e2e import processes
from testing.e2e.processes import PRETEND_GPU

AS_BAZEL_DOES = ("-m", "devtest.runner", "a_test.py")


def is_alive(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


def test_each_kind_of_crash_fails_only_its_case(module, run_file, tmp_path):
    module("""
        class TestT(TestCase):
            def setUp(self):
                with open("started", "a") as file: print(self._testMethodName, file=file)
            def test_0_fine(self, device): ...
            def test_abort(self, device): os.abort()
            def test_exit(self, device): os._exit(0)
            def test_hang(self, device):
                child = subprocess.Popen(["sleep", "600"], start_new_session=True)
                open("child", "w").write(str(child.pid))
                child.wait()
            def test_native_exit(self, device): ctypes.CDLL(None).exit(0)
            def test_out_of_memory(self, device): os.kill(os.getpid(), signal.SIGKILL)
            def test_segfault(self, device):
                print("last words")
                ctypes.CDLL(None).puts(b"from C")
                ctypes.string_at(0)
            def test_sys_exit(self, device): sys.exit(0)
            def test_z_fine(self, device): ...
    """)
    result, found = run_file("--test_case_timeout=3", "--test_devices=cpu", PYTHONUNBUFFERED="")
    assert result.returncode == 1 and "last words\nfrom C\n" in result.stdout
    assert sorted(found) == (tmp_path / "started").read_text().split()
    assert [name for name, text in found.items() if text == "passed"] == ["test_0_fine_cpu", "test_z_fine_cpu"]
    causes = {
        "abort": "SIGABRT",
        "exit": "os._exit(0)",
        "hang": "hung",
        "segfault": "SIGSEGV",
        "sys_exit": "SystemExit",
    }
    for name, cause in causes.items():
        assert cause in found[f"test_{name}_cpu"] and f"in test_{name}\n" in found[f"test_{name}_cpu"] + "\n"
    assert "out of memory" in found["test_out_of_memory_cpu"]
    assert "exited early, with status 0" in found["test_native_exit_cpu"]
    assert not is_alive(int((tmp_path / "child").read_text()))


def test_repeated_crashes_stop_at_the_limit(module, run_file):
    module("""
        class TestT(TestCase):
            @parametrize("n", range(10, 23))
            def test_crash(self, device, n): os._exit(3)
    """)
    _, found = run_file("--test_devices=cpu")
    assert [text.startswith("error: not run: the run stopped after 10 crashes") for text in found.values()] == [
        False
    ] * 10 + [True] * 3


def test_a_crash_in_a_fixture_blames_its_class(module, run_file):
    module("""
        class TestA(TestCase):
            @classmethod
            def setUpClass(cls): os.abort()
            def test_a1(self): ...
            def test_a2(self): ...
        class TestB(TestCase):
            @classmethod
            def tearDownClass(cls): os.abort()
            def test_b(self): ...
        class TestC(TestCase):
            def test_c(self): ...
    """)
    _, found = run_file()
    assert [name for name, text in found.items() if "SIGABRT" in text] == ["test_a1", "test_a2", "tearDownClass"]
    assert found["test_b"] == found["test_c"] == "passed"


@pytest.mark.parametrize("line", ["os._exit(0)", "sys.exit(0)", "import missing"])
def test_a_file_that_ends_at_import_is_not_green(module, run_file, line):
    module(line)
    result, found = run_file(start=AS_BAZEL_DOES)
    assert result.returncode != 0 and found["a_test.py"].startswith("error")


def test_a_file_that_used_torchs_threads_at_import_does_not_hang(module, run_file):
    module("""
        torch.set_num_threads(2)
        torch.ones(2**22).sum()
        os.makedirs("elsewhere", exist_ok=True)
        os.chdir("elsewhere")
        class TestA(TestCase):
            def test_a(self): os.abort()
            def test_b(self): self.assertEqual(torch.ones(2**22).sum(), 2**22)
    """)
    _, found = run_file("--test_case_timeout=60")
    assert "SIGABRT" in found["test_a"] and found["test_b"] == "passed"


BROKEN_DEVICE = """
    from devtest.hardware import registry
    gpu = registry.backends()["cuda"]
    class TestT(TestCase):
        @isolated
        def test_a_asserts(self, device):
            assert not gpu.policies[:-1]
            gpu.broken = True
        def test_b_fine(self, device): assert not gpu.broken
        def test_c_breaks(self, device):
            gpu.broken = True
            raise RuntimeError("device-side assert triggered")
        def test_d_fine(self, device): assert not gpu.broken
"""


def test_a_broken_device_gets_a_fresh_process(module, run_file):
    module(BROKEN_DEVICE)
    _, found = run_file("--test_devices=cuda", **PRETEND_GPU)
    assert [text == "passed" for text in found.values()] == [True, True, False, True]


def test_under_pytest_a_broken_device_stops_the_run(module, run_pytest):
    module(BROKEN_DEVICE)
    result, found = run_pytest("--test_devices=cuda", **PRETEND_GPU)
    assert result.returncode == 1 and "TestTCUDA.test_c_breaks_cuda has broken its device" in result.stdout
    assert [text == "passed" for text in found.values()] == [True, True, False]


@pytest.mark.parametrize(
    "member",
    [
        "def setUp(self): os._exit(0)",
        "def setUp(self): ctypes.CDLL(None).exit(0)",
        "setUpClass = classmethod(lambda cls: os._exit(0))",
    ],
)
def test_under_pytest_an_early_exit_is_not_green(module, run_pytest, member):
    module(f"class TestA(TestCase):\n  {member}\n  def test_a(self): ...")
    result, _ = run_pytest()
    assert result.returncode == 1 and "a_test.py" in result.stdout.partition("most recent call first")[2]


def test_what_cases_leave_running_does_not_hold_up_the_end(module, run_file):
    module("""
        import concurrent.futures, multiprocessing, threading
        pool = concurrent.futures.ProcessPoolExecutor(1)
        class TestA(TestCase):
            def test_a(self):
                assert pool.submit(abs, -1).result() == 1
                multiprocessing.Process(target=time.sleep, args=[600]).start()
                threading.Thread(target=time.sleep, args=[600]).start()
    """)
    result, found = run_file("--test_case_timeout=60")
    assert (result.returncode, found) == (0, {"test_a": "passed"})


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_a_stopped_run_keeps_its_results_and_leaves_no_worker(module, tmp_path, number):
    module("""
        class TestA(TestCase):
            def test_a(self): ...
            def test_b(self):
                print("worker", os.getpid(), flush=True)
                time.sleep(600)
            def test_c(self): ...
    """)
    environ = processes.environment(XML_OUTPUT_FILE="out.xml")
    options = {"cwd": tmp_path, "env": environ, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, *AS_BAZEL_DOES], preexec_fn=processes.heed_ctrl_c, **options) as process:
        worker = int(process.stdout.readline().split()[1])
        (os.kill if number == signal.SIGKILL else os.killpg)(process.pid, number)
        assert process.wait(timeout=60) != 0
    deadline = time.monotonic() + 60
    while is_alive(worker):
        assert time.monotonic() < deadline
    if number != signal.SIGKILL:
        found = processes.outcomes(tmp_path / "out.xml")
        assert found["test_a"] == "passed" and found["test_c"].startswith("error: not run")
        assert number.name in found["test_b"] and "in test_b" in found["test_b"]


def test_a_debugger_stops_in_the_case(module, python):
    module("class TestA(TestCase):\n  def test_a(self):\n    answer = 41\n    breakpoint()\n    pass")
    at_breakpoint = python("a_test.py", "--test_case_timeout=2", input="time.sleep(3)\nanswer + 1\nc\n")
    assert at_breakpoint.returncode == 0 and "42" in at_breakpoint.stdout
    under_pdb = python("-m", "pdb", "a_test.py", input="b 8\nc\nanswer + 1\nc\nc\nq\n")
    assert "42" in under_pdb.stdout and "1 passed" in under_pdb.stdout
