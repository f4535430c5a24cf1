"""Mistakes that must not end green, under each runner."""

import json
import re
import shlex
import sys
from collections import Counter

import pytest

from testing.e2e import processes
from testing.e2e.processes import NO_GPU, PRETEND_GPU, kinds

AS_BAZEL_DOES = ("-m", "devtest.runner", "a_test.py")


def target(device, devices=("cpu", "cuda")):
    return {"DEVTEST_TARGET": json.dumps({"device": device, "devices": devices}), "TEST_TARGET": f"//:a_{device}"}


def shards(run_file, count, **variables):
    shard = {"TEST_TOTAL_SHARDS": count, **target("cpu", ["cpu"]), **variables}
    return [run_file(start=AS_BAZEL_DOES, TEST_SHARD_INDEX=index, **shard) for index in range(count)]


def test_every_runner_fails_a_lost_test_and_a_bad_ending(module, run_file, run_pytest, python):
    module("""
        import threading
        class TestA(TestCase):
            def test_twice(self): assert False
            def test_twice(self): ...
            def test_returns(self): return False
            @parametrize("shape", [(2, 3)])
            def test_shape(self, shape): assert False
        class TestB(unittest.TestCase):
            def test_plain_returns(self): return False
            def test_plain_thread(self): threading.Thread(target=self.fail).start()
        from devtest import instantiate_parametrized_tests
        instantiate_parametrized_tests(TestA)
    """)
    expected = ["a_test.py:8: nothing would run TestA.test_twice", "it returned False", "shape=(2, 3)"]
    for result, found in (run_file(), run_pytest()):
        assert result.returncode == 1
        assert all(text in "".join(found.values()) for text in expected), found
        assert [name for name, text in found.items() if text == "passed"] == ["test_twice"]
    result = python("-m", "unittest", "a_test")
    assert result.returncode == 1 and all(text in result.stdout for text in expected)


def test_a_script_that_only_defines_its_tests_is_not_green(python, tmp_path):
    source = "from devtest import TestCase\nclass TestA(TestCase):\n  def test_a(self): assert False\n"
    processes.write(tmp_path, {"a_test.py": source, "script.py": source + "print(TestA.device_type)"})
    result = python("a_test.py")
    assert result.returncode == 5 and "End a_test.py with run_tests()" in result.stdout
    assert python("script.py").returncode == 0


def test_under_unittest_a_native_exit_is_not_green(module, python):
    module("class TestA(TestCase):\n  def test_a(self): ctypes.CDLL(None).exit(0)")
    result = python("-m", "unittest", "a_test")
    assert result.returncode == 1 and "TestA.test_a called C's exit()" in result.stdout


SHUFFLED = """
    import pytest, random
    def shuffled(values): return random.Random(os.getpid()).sample(values, len(values))
    def ran(*what):
        with open("ran", "a") as file: print(*what, file=file)
    class TestT(TestCase):
        @parametrize("config", shuffled([(torch.half, n) for n in range(6)]))
        def test_a(self, device, config):
            ran("a", config)
            if config[1] in (1, 4) and "CRASH" in os.environ: os.abort()
    @dtypes(*shuffled([torch.half, torch.float, torch.long]))
    @pytest.mark.parametrize("pair", shuffled([(0, 1), (1, 0), (1, 1)]))
    def test_b(dtype, pair): ran("b", dtype, pair)
"""


@pytest.mark.parametrize("how", ["shards", "xdist", "crashes"])
def test_each_value_runs_once_though_each_process_lists_them_in_another_order(
    module, run_file, run_pytest, tmp_path, how
):
    module(SHUFFLED)
    if how == "shards":
        assert [result.returncode for result, _ in shards(run_file, 2)] == [0, 0]
    elif how == "xdist":
        assert run_pytest("-n2", **NO_GPU)[0].returncode == 0
    else:
        failed = [text for text in run_file(start=AS_BAZEL_DOES, CRASH=1, **NO_GPU)[1].values() if text != "passed"]
        assert sorted(text[-2] for text in failed) == ["1", "4"]
    assert list(Counter((tmp_path / "ran").read_text().splitlines()).values()) == [1] * 15


@pytest.mark.parametrize(("skipped", "codes"), [("ab", [1, 0]), ("a", [0, 0])])
def test_shards_fail_only_if_every_case_of_the_target_skips(module, run_file, skipped, codes):
    module(f"""
        class TestA(TestCase):
            def setUp(self):
                if self._testMethodName[-1] in "{skipped}": self.skipTest("not installed")
            def test_a(self): ...
            def test_b(self): ...
    """)
    (first, found), (second, _) = shards(run_file, 2)
    assert [first.returncode, second.returncode] == codes and "test_b" not in found


def test_an_ordinary_gpu_suite_runs_in_the_gpu_target_with_its_dtypes_narrowed(run_file, tmp_path):
    source = """
        import os, pytest, torch
        HAS_GPU = os.environ.get("CUDA_VISIBLE_DEVICES") != ""
        @pytest.fixture
        def x(): return "cuda" if HAS_GPU else "cpu"
        def test_fixture(x): ...
        def test_host(): ...
        @pytest.mark.skipif(not HAS_GPU, reason="no GPU")
        @pytest.mark.parametrize("dtype", [torch.half, torch.float])
        def test_kernel(dtype): assert False
        @pytest.mark.parametrize("device", ["cpu", "cuda"])
        def test_device(device): ...
    """
    processes.write(tmp_path, {"a_test.py": source})
    machine = {"start": AS_BAZEL_DOES, "CUDA_VISIBLE_DEVICES": "0", **PRETEND_GPU}
    assert kinds(run_file("--test_dtypes=half", **machine, **target("cuda"))[1]) == {
        "test_fixture": "passed",
        "test_kernel[dtype0]": "failure",
        "test_device[cuda]": "passed",
    }
    assert kinds(run_file("--test_dtypes=half", **machine, **target("cpu"))[1]) == {
        **dict.fromkeys(["test_fixture", "test_host", "test_device[cpu]"], "passed"),
        "test_kernel[dtype0]": "skipped",
    }


def test_plain_pytest_honours_the_dtype_flag_and_gives_a_device(run_pytest, tmp_path):
    files = {
        "a_test.py": """
            import pytest, torch
            @pytest.mark.parametrize("dtype", [torch.float, torch.half, torch.bfloat16])
            def test_a(dtype): ...
        """,
        "b_test.py": "from devtest.compare import assert_equal\ndef test_b(device): ...",
    }
    processes.write(tmp_path, files)
    _, found = run_pytest("--test_dtypes=bf16", "--test_dtypes=float", **NO_GPU)
    assert found == dict.fromkeys(["test_a[dtype0]", "test_a[dtype2]", "test_b[cpu]"], "passed")


def test_what_runs_no_case_is_no_pass_under_bazel(module, python):
    module("class TestA(TestCase):\n  def test_a(self): ...")
    for flag in ("--test_list", "--helpfull"):
        result = python(*AS_BAZEL_DOES, flag, **target("cpu"))
        assert result.returncode == 5 and "Traceback" not in result.stdout


def test_a_retried_case_is_flaky_with_the_failed_attempts_text(module, run_file, run_pytest, tmp_path):
    module("""
        import pytest
        tries = iter(["FIRST_TRY", ""])
        @pytest.mark.flaky(reruns=2)
        def test_a(): assert not next(tries)
    """)
    result, found = run_file()
    assert found["test_a"].startswith("flakyFailure") and "FIRST_TRY" in found["test_a"] and "1 flaky" in result.stdout
    processes.run([sys.executable, "-m", "pytest", "-pdevtest.runner.pytest_plugin", "--junitxml=p.xml"], tmp_path)
    assert re.search('name="failed_attempt" value="[^"]*FIRST_TRY', (tmp_path / "p.xml").read_text())


def test_pytest_exit_is_not_green(module, run_file, python):
    module("""
        import pytest
        def test_a(device): pytest.exit("stop", returncode=0)
        def test_b(device): ...
    """)
    result = python("-m", "pytest", "-pdevtest.runner.pytest_plugin", **NO_GPU)
    assert result.returncode == 2 and "Traceback" not in result.stdout
    assert kinds(run_file(**NO_GPU)[1]) == {"test_a[cpu]": "error", "test_b[cpu]": "passed"}


def test_two_files_may_define_one_flag(run_pytest, run_file, tmp_path):
    source = """
        from absl import flags
        from devtest import TestCase
        SIZE, SHARED = flags.DEFINE_integer("size", {0}, ""), flags.DEFINE_integer("shared", 0, "")
        class TestA(TestCase):
            def test_{0}(self): assert (SIZE.value, flags.FLAGS.shared) == ({0}, 7)
    """
    processes.write(tmp_path, {"a_test.py": source.format(1), "b_test.py": source.format(2)})
    for _, found in (run_pytest("--test_arg=--shared=7"), run_file("--shared=7", start=(*AS_BAZEL_DOES, "b_test.py"))):
        assert found == {"test_1": "passed", "test_2": "passed"}


def test_the_xml_replaces_nothing_else_and_an_old_one_never_outlives_a_run(module, python, tmp_path):
    module("class TestA(TestCase):\n  def test_a(self): print('RAN')")
    source = (tmp_path / "a_test.py").read_text()
    for path in ("a_test.py", "/proc/out.xml"):
        result = python(*AS_BAZEL_DOES, "--xml_output_file", path)
        assert result.returncode == 2 and "cannot write" in result.stdout and "RAN" not in result.stdout
    assert (tmp_path / "a_test.py").read_text() == source
    module("os.kill(os.getpid(), signal.SIGKILL)")
    (tmp_path / "old.xml").write_text("<testsuites/>")
    python("a_test.py", "--xml_output_file=old.xml")
    assert not (tmp_path / "old.xml").exists()


def test_a_bad_variable_is_a_refusal_that_a_flag_can_lift(module, python):
    module("class TestT(TestCase):\n  def test_a(self, device): ...")
    variables = {"PYTORCH_TESTING_DEVICE_ONLY_FOR": "cuda", **NO_GPU}
    result = python("a_test.py", **variables)
    assert result.returncode == 2 and "cuda was asked for" in result.stdout and "Traceback" not in result.stdout
    assert python("a_test.py", "--test_devices=cpu", **variables).returncode == 0


def test_a_replay_command_keeps_the_files_own_flags(module, python):
    module("""
        from absl import flags
        SIZE = flags.DEFINE_integer("size", 1, "")
        class TestT(TestCase):
            @parametrize("op", ["*", "+"])
            def test_a(self, device, op): assert SIZE.value == 1
    """)
    words = shlex.split(re.search("Replay: (.*)", python("a_test.py", "--size=3", **NO_GPU).stdout)[1])
    assert "0 passed, 1 failed" in python(*words[words.index("python") + 1 :], **NO_GPU).stdout
