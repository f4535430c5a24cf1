"""py_device_test under real Bazel: each row of the tables in docs/bazel.md."""

import json
import uuid
from pathlib import Path

import pytest

from testing.e2e import processes
from testing.e2e.processes import NO_GPU, PROFILES
from testing.e2e.workspace import Workspace

TWO_GPUS = f"--repo_env=DEVTEST_HARDWARE={PROFILES / 'two_gpus.json'}"
T4 = f"--repo_env=DEVTEST_HARDWARE={PROFILES / 't4_without_magma.json'}"
LOAD = 'load("@devtest//tools:defs.bzl", "py_device_test")\n'

FILES = {
    "BUILD": 'py_library(name = "pretend_gpu", srcs = ["pretend_gpu.py"], visibility = ["//visibility:public"])',
    "pretend_gpu.py": (processes.ROOT / "testing" / "pretend_gpu.py").read_text(),
    "main/BUILD": LOAD
    + """
py_device_test(
    name = "linalg",
    srcs = ["linalg_test.py"],
    requires = ["cuDNN >= 7000"],
    split_by = ["magma", "gpus>=2"],
    shard_count = {"cuda": 2},
    size = {"cpu": "small", "default": "large"},
    env = {"cuda": {"WHERE": "gpu"}, "cpu": {"WHERE": "host"}},
    tags = {"cuda": ["mine"]},
    deps = ["@devtest//devtest"],
)
""",
    "main/linalg_test.py": """
        import os, torch
        from devtest import TestCase, dtypes, instantiate_device_type_tests, requires

        class TestL(TestCase):
            @dtypes(torch.half, torch.float)
            def test_any(self, device, dtype):
                print("drew", torch.rand(()).item())
                self.assertEqual(os.environ["WHERE"], "host" if self.device_type == "cpu" else "gpu")
            @requires("magma")
            def test_magma(self, device): ...
            @requires("gpus>=2")
            def test_pair(self, device): print("sees", os.environ.get("CUDA_VISIBLE_DEVICES"))
            @requires("sm>=999")
            def test_untagged(self, device): ...

        class TestPlain(TestCase):
            def test_plain(self): ...
            @requires("gpu")
            def test_plain_gpu(self): ...

        class TestMeta(TestCase):
            def test_shapes(self, device): ...

        instantiate_device_type_tests(TestL, globals())
        instantiate_device_type_tests(TestMeta, globals(), only_for="meta")
    """,
    "edges/BUILD": LOAD
    + """
[py_device_test(name = name, srcs = [name + "_test.py"], devices = ["cpu"]) for name in ["slow", "late", "empty"]]
py_device_test(name = "narrow", srcs = ["styled_test.py"], devices = ["cpu"], args = ["--test_filter", "Renamed"])
py_device_test(name = "styled", srcs = ["styled_test.py"], devices = ["cpu"], shard_count = 2)
py_device_test(name = "hangs", srcs = ["hangs_test.py"], devices = ["cpu"], tags = ["manual"])
""",
    "edges/slow_test.py": "import devtest\nclass A(devtest.TestCase):\n  @devtest.slowTest\n  def test_a(self): ...",
    "edges/late_test.py": "import devtest\nclass TestA(devtest.TestCase):\n  def test_a(self): self.skipTest('later')",
    "edges/empty_test.py": "",
    "edges/styled_test.py": "def test_a(device): assert device == 'cpu'",
    "edges/hangs_test.py": "import time\ndef test_a(): ...\ndef test_b(): time.sleep(600)",
}
GPU_TARGETS = ["linalg_cuda", "linalg_cuda_magma", "linalg_cuda_gpus_ge_2"]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bazel")
    pools = {"gpus>=2": {"pool": "many"}, "gpu": {"pool": "one"}}
    arguments = f'plugins = ["//:pretend_gpu"], pools = {json.dumps(pools)}, driver_folder = "{folder}/driver"'
    made = Workspace(folder, FILES, arguments)
    yield made
    made.close()


def test_targets_tags_attributes_and_pools(workspace):
    found = workspace.attributes("//main:all", TWO_GPUS)
    common = {"gpu", "cuda", "cudnn", "cudnn>=7000", "mine"}
    assert {name: set(each["tags"]) for name, each in found.items()} == {
        "linalg_cpu": {"cpu"},
        "linalg_cuda": {*common, "resources:devtest_gpus:0.125000"},
        "linalg_cuda_magma": {*common, "magma", "resources:devtest_gpus:0.125000"},
        "linalg_cuda_gpus_ge_2": {*common, "gpus>=2", "resources:devtest_gpus:0.250000"},
    }
    assert [(found[name]["size"], found[name]["shard_count"]) for name in ("linalg_cpu", "linalg_cuda")] == [
        ("small", -1),
        ("large", 2),
    ]
    pools = [found[name]["exec_properties"] for name in ("linalg_cpu", *GPU_TARGETS)]
    assert pools == [{}, {"test.pool": "one"}, {"test.pool": "one"}, {"test.pool": "many"}]


def test_each_case_runs_in_one_target_on_a_slot_of_its_own(workspace):
    gpus = [f"pretend-{uuid.uuid4()}" for _ in range(3)]
    pretend = f"--test_env=PRETEND_GPU={json.dumps({'gpus': 3, 'names': gpus})}"
    found = workspace.test("//main:linalg", "--config=cuda", TWO_GPUS, pretend)
    for lock in (lock for gpu in gpus for lock in Path("/dev/shm").glob(f"devtest-{gpu}.*")):
        lock.unlink()
    assert found == dict.fromkeys(["linalg_cpu", *GPU_TARGETS], "PASSED")
    cases = {target: sorted(name[5:] for name in workspace.outcomes(f"main/{target}")) for target in found}
    assert cases == {
        "linalg_cpu": ["any_cpu_float16", "any_cpu_float32", "magma_cpu", "pair_cpu", "plain", "untagged_cpu"],
        "linalg_cuda": ["any_cuda_float16", "any_cuda_float32", "plain_gpu", "untagged_cuda"],
        "linalg_cuda_magma": ["magma_cuda"],
        "linalg_cuda_gpus_ge_2": ["pair_cuda"],
    }
    assert workspace.outcomes("main/linalg_cuda")["test_untagged_cuda"] == "skipped: requires sm>=999, found sm==90"
    assert 'add split_by = ["sm>=999"]' in workspace.text("main/linalg_cuda", "test.warnings")
    assert workspace.text("main/linalg_cuda_gpus_ge_2").partition("sees ")[2].split()[0].count(",") == 1


def test_what_a_profile_lacks_is_skipped_and_what_the_machine_lacks_fails(workspace):
    old_cudnn = '--test_env=PRETEND_GPU={"cudnn": 6021}'
    found = workspace.test("//main:all", "--config=cuda", T4, old_cudnn, "--test_tag_filters=gpu")
    assert [found[name] for name in GPU_TARGETS] == ["FAILED", "SKIPPED", "SKIPPED"]
    assert "requires cudnn>=7000, found cudnn==6021" in workspace.text("main/linalg_cuda")


def test_with_no_gpu_the_gpu_targets_fail_and_say_why(workspace):
    found = workspace.test("//main:all", "--config=cuda", "--test_tag_filters=-magma,-gpus>=2,-cpu", **NO_GPU)
    assert found == {"linalg_cuda": "FAILED"}
    log = workspace.text("main/linalg_cuda")
    assert "CUDA_VISIBLE_DEVICES='' selects no GPU" in log and "--test_tag_filters=-gpu" in log


def test_without_the_config_gpu_targets_are_skipped_and_empty_targets_fail(workspace):
    assert workspace.test("//...", "--test_arg=--test_dtypes=half") == {
        **dict.fromkeys(GPU_TARGETS, "SKIPPED"),
        **dict.fromkeys(["linalg_cpu", "styled_cpu"], "PASSED"),
        **dict.fromkeys(["slow_cpu", "late_cpu", "empty_cpu", "narrow_cpu"], "FAILED"),
    }
    assert [name for name in workspace.outcomes("main/linalg_cpu") if "any" in name] == ["test_any_cpu_float16"]
    assert workspace.outcomes("edges/styled_cpu") == {"test_a[cpu]": "passed"}
    assert "1 meta cases belong to no target" in workspace.text("main/linalg_cpu", "test.warnings")
    assert "--test_filter=Renamed selects none" in workspace.text("edges/narrow_cpu")
    assert 'args = ["--test_slow"]' in workspace.text("edges/slow_cpu")
    assert "all 1 were skipped (1 x later)" in workspace.text("edges/late_cpu")
    assert "this target has no case" in workspace.text("edges/empty_cpu")


def test_a_filter_that_leaves_nothing_passes_with_a_warning_and_runs_differ_in_seed(workspace):
    found = workspace.test(
        "//main:linalg_cpu", "//edges:styled", "--test_filter=TestL.test_any", "--runs_per_test=//main.*@2"
    )
    assert found == {"linalg_cpu": "PASSED", "styled_cpu": "PASSED"}
    assert "selects none" in workspace.text("edges/styled_cpu", "test.warnings")
    logs = [workspace.text(f"main/linalg_cpu/run_{run}_of_2") for run in (1, 2)]
    assert len({line for log in logs for line in log.splitlines() if line.startswith("drew")}) == 4


def test_a_misspelt_dtype_fails_with_a_suggestion(workspace):
    assert workspace.test("//main:linalg_cpu", "--test_env=DEVTEST_DTYPES=hlaf") == {"linalg_cpu": "FAILED"}
    assert "Did you mean 'half'?" in workspace.text("main/linalg_cpu")


def test_a_timeout_keeps_the_finished_results(workspace):
    assert workspace.test("//edges:hangs_cpu", "--test_timeout=15") == {"hangs_cpu": "TIMEOUT"}
    found = workspace.outcomes("edges/hangs_cpu")
    assert found["test_a"] == "passed" and "SIGTERM" in found["test_b"] and "in test_b" in found["test_b"]
