"""`python FILE`: its flags, and that every other runner agrees with it."""

import re
import sys

from testing.e2e import processes
from testing.e2e.processes import NO_GPU, kinds

MIXED = """
from absl import flags
SIZE = flags.DEFINE_integer("size", 1, "")

class TestT(TestCase):
    @dtypes(torch.half, torch.float)
    def test_draw(self, device, dtype):
        with open("draws", "a") as file:
            print(dtype, torch.rand(()).item(), SIZE.value, file=file)
        self.create_tempdir()

    def test_fails(self, device):
        self.assertEqual(torch.rand(2), torch.zeros(2))

    @slowTest
    def test_slow(self, device): ...

class TestPlain(TestCase):
    def test_plain(self): ...
"""


def test_every_runner_gives_the_same_cases_verdicts_and_seeds(module, run_file, run_pytest, python, tmp_path):
    module(MIXED)
    result, found = run_file(**NO_GPU)
    assert result.returncode == 1
    assert result.stdout.startswith("devtest: 5 cases; devices: cpu; dtypes: all; slow: no; seed: 301\n")
    assert kinds(found) == {
        "test_plain": "passed",
        "test_draw_cpu_float16": "passed",
        "test_draw_cpu_float32": "passed",
        "test_fails_cpu": "failure",
        "test_slow_cpu": "skipped",
    }
    assert "--test_slow" in found["test_slow_cpu"]

    under_pytest, found_by_pytest = run_pytest(**NO_GPU)
    assert kinds(found_by_pytest) == kinds(found)
    assert result.stdout.count("4 cuda cases not run") == under_pytest.stdout.count("4 cuda cases not run") == 1
    assert "4 cuda cases not run" in (tmp_path / "out.xml").read_text()
    assert re.search(r"(?s)Ran 5 tests.*failures=1, skipped=1", python("-m", "unittest", "a_test", **NO_GPU).stdout)
    draws = (tmp_path / "draws").read_text().splitlines()
    assert len(set(draws)) == 2 and draws == draws[:2] * 3


def test_a_replay_command_reruns_just_that_failure(module, run_file, tmp_path):
    module(MIXED)
    result, found = run_file("--test_random_seed=9", **NO_GPU)
    replay = re.search(r"Replay: (.*)", result.stdout)[1].replace(" python ", f" {sys.executable} ")
    again = processes.run(["bash", "-c", f"{replay} --xml_output_file=again.xml"], tmp_path, **NO_GPU)
    assert again.returncode == 1
    assert processes.outcomes(tmp_path / "again.xml") == {"test_fails_cpu": found["test_fails_cpu"]}


def test_flags_narrow_the_run_and_reach_the_file(module, run_file, tmp_path):
    module(MIXED)
    flags = ["-v", "--test_dtypes", "FP16", "--test_slow", "--size=3", "-k", "-fails", "TestT"]
    result, found = run_file(*flags, DEVTEST_DTYPES="double", PYTORCH_TESTING_DEVICE_ONLY_FOR="cpu")
    assert (result.returncode, found) == (0, {"test_draw_cpu_float16": "passed", "test_slow_cpu": "passed"})
    assert (tmp_path / "draws").read_text().endswith(" 3\n")


def test_listing_runs_nothing(module, python, tmp_path):
    module(MIXED)
    result = python("a_test.py", "--test_list", **NO_GPU)
    assert result.returncode == 0 and "\nTestTCPU.test_draw_cpu_float16\n" in result.stdout
    assert not (tmp_path / "draws").exists()


def test_nothing_to_run_and_bad_flags_are_not_green(module, python):
    module(MIXED)
    for flag, code, message in [
        ("--test_filter=nothing", 5, "no case ran"),
        ("--test_devices=cuda", 2, "cuda was asked for"),
        ("--test_dtype=half", 2, "Did you mean: test_dtypes"),
    ]:
        result = python("a_test.py", flag, **NO_GPU)
        assert (result.returncode, message in result.stdout) == (code, True), result.stdout


def test_fixtures_subtests_and_load_tests(module, run_file):
    module("""
        import atexit, doctest
        ran = []
        atexit.register(lambda: print("at exit:", ran))

        def setUpModule(): ran.append("module")

        def documented():
            '''
            >>> 1 + 1
            3
            '''

        def load_tests(loader, tests, pattern):
            return unittest.TestSuite([tests, doctest.DocTestSuite(sys.modules[__name__])])

        class TestBadSetUp(unittest.TestCase):
            @classmethod
            def setUpClass(cls): raise KeyError("no data")
            def test_blocked(self): ...

        class TestBadTearDown(TestCase):
            @classmethod
            def tearDownClass(cls): raise KeyError("left over")
            def test_subtests(self):
                for n in (0, 1):
                    with self.subTest(n=n): self.assertTrue(n)
            def test_some_skipped(self):
                for n in (0, 1):
                    with self.subTest(n=n): n or self.skipTest("zero")
    """)
    result, found = run_file()
    assert kinds(found) == {
        "test_blocked": "error",
        "test_some_skipped": "passed",
        "test_subtests": "failure",
        "tearDownClass": "error",
        "__main__.documented": "failure",
    }
    assert "in setUpClass: KeyError" in found["test_blocked"] and "(n=0)" in found["test_subtests"]
    assert re.findall("at exit: .*", result.stdout) == ["at exit: ['module']"]


def test_nothing_that_was_written_is_lost_or_doubled_at_exit(module, python, tmp_path):
    module("""
        log = open("log", "w")
        log.write("import ")
        class TestA(TestCase):
            def test_a(self):
                log.write("case")
                ctypes.CDLL(None).printf(b"from C")
        try:
            run_tests()
        finally:
            print("finally")
    """)
    result = python("a_test.py")
    assert (result.returncode, (tmp_path / "log").read_text()) == (0, "import case")
    assert "from C" in result.stdout and result.stdout.endswith("finally\n")


def test_a_profiler_sees_the_cases(module, python):
    module("class TestA(TestCase):\n  def test_profiled(self): ...")
    assert "(test_profiled)" in python("-m", "cProfile", "a_test.py").stdout


def test_importing_changes_nothing_in_torch(python):
    code = """
import sys, torch
state = lambda: (torch.get_rng_state().tolist(), torch.backends.cudnn.allow_tf32, torch.get_num_threads())
before = state()
from devtest import *
print(before == state(), torch.cuda.is_initialized(), "torch.testing._internal.common_utils" in sys.modules)
"""
    assert python("-c", code).stdout == "True False False\n"
