"""cc_device_test: its targets through real Bazel, and its verdicts by running one program under the runner."""

import json
import re
import sys

import pytest

from testing.e2e import processes
from testing.e2e.workspace import Workspace

BUILD = """
load("@devtest//tools:defs.bzl", "cc_device_test", "py_device_test")

ARGS = {"cpu": ["--test_filter=Typed*:Plain.*"]}

cc_device_test(name = "filtered", srcs = ["a_test.cc"], devices = ["cpu"], args = ["--gtest_filter=Gone.*"])

cc_device_test(name = "a_test", srcs = ["a_test.cc", "launch.cu"], args = ARGS, SAME)
py_device_test(name = "b_test", srcs = ["b_test.py"], args = ARGS, SAME)
""".replace("SAME", 'requires = ["sm>=80"], split_by = ["magma"], shard_count = {"cpu": 2}, tags = {"cuda": ["mine"]}')

SOURCE = """
#include <csignal>
#include <cstdlib>
#include <unistd.h>

#include "devtest/device_test.h"

template <class T>
struct Typed : testing::Test {};
using Types = testing::Types<float, double>;
TYPED_TEST_SUITE(Typed, Types);
TYPED_TEST(Typed, RoundTrip) { EXPECT_EQ((devtest::Buffer<TypeParam>{1, 2}.read()[1]), 2); }

DEVTEST_SLOW(Plain.Slow);
DEVTEST_REQUIRES(Plain.Magma, "MAGMA");
TEST(Plain, Slow) {}
TEST(Plain, Magma) { EXPECT_STREQ(devtest::device(), DEVTEST_CUDA ? "cuda" : "cpu"); }
TEST(Plain, Draws) { std::printf("drew %lu\\n", devtest::rng()()); }
TEST(Plain, Skips) { GTEST_SKIP() << "not today"; }
TEST(Plain, DISABLED_Broken) { FAIL(); }
TEST(Plain, Dies) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(std::abort(), "");
}

TEST(Bad, Fails) { EXPECT_EQ(1, 2) << "<&>\\xff"; }
TEST(Bad, Crashes) { std::raise(SIGSEGV); }
TEST(Bad, Exits) { std::exit(0); }
TEST(Bad, Follows) {}
TEST(BadHang, Hangs) { pause(); }
TEST(BadExit, Passes) { std::atexit([] { _exit(3); }); }

struct BadSuite : testing::Test {
  static void SetUpTestSuite() { FAIL() << "no fixture"; }
};
TEST_F(BadSuite, Passes) {}
"""

LAUNCH = """
#include "devtest/device_test.h"

__global__ void store(int* out) { *out = 7; }

TEST(Kernel, Stores) {
  devtest::Buffer<int> out(1);
  store<<<1, 1, 0, static_cast<cudaStream_t>(devtest::stream())>>>(out.data());
  ASSERT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_EQ(out.read()[0], 7);
}
"""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    files = {"BUILD.bazel": BUILD, "a_test.cc": SOURCE, "launch.cu": LAUNCH, "b_test.py": ""}
    made = Workspace(tmp_path_factory.mktemp("cc_device_test"), files)
    yield made
    made.close()


@pytest.fixture(scope="module")
def program(workspace):
    result = workspace.bazel("build", "//:a_test_cpu.bin")
    assert result.returncode == 0, result.stdout
    return (workspace.folder / "bazel-bin").resolve() / "a_test_cpu.bin"


@pytest.fixture
def run(program, tmp_path):
    """Runs the CPU program as its target would, and gives the process and the outcomes in its XML."""

    def run(*flags, **target):
        command = [sys.executable, "-m", "devtest.runner", program, "--xml_output_file=out.xml", *flags]
        description = json.dumps({"device": "cpu", "devices": ["cpu"], **target})
        return processes.run(command, tmp_path, DEVTEST_TARGET=description), processes.outcomes(tmp_path / "out.xml")

    return run


def test_targets_are_those_of_py_device_test(workspace):
    targets = workspace.attributes("//...")
    assert sorted(name for name in targets if name[0] == "a") == ["a_test_cpu", "a_test_cuda", "a_test_cuda_magma"]
    for suffix in ("cpu", "cuda", "cuda_magma"):
        for attribute in ("tags", "env", "shard_count", "target_compatible_with"):
            assert targets[f"a_test_{suffix}"][attribute] == targets[f"b_test_{suffix}"][attribute]


def test_a_rules_gtest_filter_is_part_of_its_selection(workspace):
    assert "Gone.*" in str(workspace.attributes("//...")["filtered_cpu"]["env"])


def test_shards_run_each_case_once(workspace):
    statuses = workspace.test("//:a_test", "--test_arg=--test_dtypes=fp64")
    assert statuses == {"a_test_cpu": "PASSED", "a_test_cuda": "SKIPPED", "a_test_cuda_magma": "SKIPPED"}
    assert workspace.outcomes("a_test_cpu") == {
        "RoundTrip": "passed",
        "Magma": "passed",
        "Draws": "passed",
        "Dies": "passed",
        "Slow": "skipped: slow: run it with --test_slow or DEVTEST_SLOW=1",
        "Skips": "skipped: not today",
        "DISABLED_Broken": "skipped: disabled: run it with --gtest_also_run_disabled_tests",
    }
    assert "Typed/1.RoundTrip" in workspace.text("a_test_cpu")


def test_with_no_gpu_the_target_and_its_program_fail(workspace):
    statuses = workspace.test("--config=cuda", "//:a_test_cuda", CUDA_VISIBLE_DEVICES="")
    assert statuses == {"a_test_cuda": "FAILED"}
    assert "--test_tag_filters=-gpu" in workspace.text("a_test_cuda")
    program = workspace.folder / "bazel-bin" / "a_test_cuda.bin"
    by_hand = processes.run([program], workspace.folder, CUDA_VISIBLE_DEVICES="")
    assert by_hand.returncode == 2 and "cannot use cuda" in by_hand.stdout
    assert "Stores" in processes.run([program, "--gtest_list_tests"], workspace.folder).stdout


def test_a_failure_or_a_crash_fails_its_own_case(run):
    result, outcomes = run("--gtest_filter=Bad.*")
    assert result.returncode == 1
    assert outcomes["Fails"].startswith("failure: Expected equality") and "<&>" in outcomes["Fails"]
    assert "a_test.cc:" in outcomes["Fails"]
    assert "killed by SIGSEGV" in outcomes["Crashes"]
    assert "exited early, with status 0" in outcomes["Exits"]
    assert outcomes["Follows"] == "passed"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["BadHang", "--test_case_timeout=1"], "it hung"),
        (["BadExit"], "with status 3"),
        (["BadSuite"], "no fixture"),
        (["--test_dtypes=flaot32"], "Did you mean 'float32'"),
        (["--test_dtype=half"], "Unknown command line flag"),
        (["--gtest_repeat=2"], "use --test_repeat"),
        (["--gtest_fliter=A"], "unknown argument --gtest_fliter=A"),
    ],
)
def test_what_is_never_green(run, flags, message):
    result, _ = run(*flags)
    assert result.returncode and message in result.stdout


def test_a_target_with_no_case_fails_but_an_empty_filter_warns(run):
    result, _ = run(split_by=["lapack"], split="lapack")
    assert result.returncode and "this target has no case" in result.stdout
    result, outcomes = run("--test_filter=nothing")
    assert (result.returncode, outcomes) == (0, {}) and "no case ran" in result.stdout


@pytest.mark.parametrize("flag", ["test_filter", "gtest_filter"])
def test_a_rules_own_filter_must_select_a_case(run, flag):
    result, _ = run(f"--{flag}=Gone.*:Lost.*", selection={flag: "Gone.*:Lost.*"})
    assert result.returncode and "selects none of this target's cases" in result.stdout
    # The user's flag comes later, and wins.
    result, outcomes = run(f"--{flag}=Gone.*:Bad.*", f"--{flag}=Plain.Draws", selection={flag: "Gone.*:Bad.*"})
    assert (result.returncode, outcomes) == (0, {"Draws": "passed"})


def test_a_cpu_program_runs_without_torch(run, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('it takes longer than the cases do')")
    result, outcomes = run("--test_filter=Typed/0.*:Bad.Fails")
    assert "1 passed, 1 failed" in result.stdout and outcomes["RoundTrip"] == "passed", result.stdout


def test_list_and_slow(run):
    result, outcomes = run("--test_list", "--test_filter=Typed.*:Plain.Slow", "--test_dtypes=float", "--test_slow")
    assert result.stdout.splitlines()[1:3] == ["Typed/0.RoundTrip", "Plain.Slow"]
    assert result.returncode == 5 and "passed" not in outcomes.values()


def test_a_case_draws_from_the_seed_whatever_else_runs(run):
    def drawn(*flags):
        return re.search(r"drew \d+", run(*flags)[0].stdout)[0]

    assert (
        drawn("Plain.Draws")
        == drawn("Plain", "--test_randomize_ordering_seed=5")
        != drawn("Plain", "--test_random_seed=1")
    )
