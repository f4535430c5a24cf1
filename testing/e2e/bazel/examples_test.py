"""The example workspaces, each run from a copy as a user would start from it."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from testing.e2e import processes
from testing.e2e.workspace import Workspace

EXAMPLES = processes.ROOT / "examples"
CUDA_TARGETS = ["kernel_test_cuda", "leaky_relu_test_cuda", "softmax_test_cuda"]


def copy_of(name, folder):
    """Told where devtest is, and to go through WORKSPACE."""
    workspace = Workspace(folder, {})
    shutil.copytree(EXAMPLES / name, workspace.folder, ignore=shutil.ignore_patterns("bazel-*"), dirs_exist_ok=True)
    file = workspace.folder / "WORKSPACE"
    file.write_text(file.read_text().replace('"../.."', repr(str(processes.ROOT))))
    with (workspace.folder / ".bazelrc").open("a") as bazelrc:
        bazelrc.write("common --noenable_bzlmod\n")
    return workspace


@pytest.fixture(scope="module")
def monorepo(tmp_path_factory):
    workspace = copy_of("monorepo", tmp_path_factory.mktemp("monorepo"))
    yield workspace
    workspace.close()


@pytest.fixture(scope="module")
def first_run(monorepo):
    return monorepo.test("//...")


def test_monorepo_runs_its_cpu_tests_and_skips_the_rest(monorepo, first_run):
    assert first_run == {"compile_test": "PASSED", "softmax_test_cpu": "PASSED"} | dict.fromkeys(
        CUDA_TARGETS, "SKIPPED"
    )
    outcomes = monorepo.outcomes("softmax/softmax_test_cpu")
    assert {outcomes[f"test_{aspect}_cpu_float32"] for aspect in ("values", "sizes", "bounds", "errors")} == {"passed"}


def test_triton_compiles_once_across_runs(monorepo, first_run):
    def machine_code():
        path = Path(re.search("machine code: (.*)", monorepo.text("softmax/compile_test"))[1])
        return path, path.stat().st_ino, path.stat().st_mtime_ns

    first = machine_code()
    again = monorepo.test("//softmax:compile_test", "--nocache_test_results")
    assert again == {"compile_test": "PASSED"}
    assert machine_code() == first


def test_cuda_kernel_builds_and_its_binding_loads(monorepo, first_run):
    built = monorepo.bazel("build", "//leaky_relu:all", "--config=cuda")
    assert built.returncode == 0, built.stdout
    runfiles = monorepo.folder / "bazel-bin/leaky_relu/leaky_relu_test_cuda.runfiles/monorepo"
    code = "import leaky_relu.leaky_relu_test as test, torch; test.leaky_relu(torch.ones(1), torch.ones(1), 0.5)"
    result = processes.run([sys.executable, "-B", "-c", code], runfiles)
    assert "ValueError: leaky_relu takes contiguous float32 CUDA tensors" in result.stdout


@pytest.fixture(scope="module")
def new_device(tmp_path_factory):
    workspace = copy_of("new_device", tmp_path_factory.mktemp("new_device"))
    yield workspace
    workspace.close()


def test_new_device_runs_a_suite_with_its_own_dtypes_skips_and_tolerances(new_device):
    assert new_device.test("//...") == {"ops_test_cpu": "PASSED", "ops_test_toy": "PASSED"}
    assert list(new_device.outcomes("tests/ops_test_cpu").values()) == ["passed"] * 8
    outcomes = new_device.outcomes("tests/ops_test_toy")
    assert outcomes.pop("test_sort_toy").startswith("skipped: toy cannot sort")
    names = ["add_toy_float32", "add_toy_int32", "exp_toy", "matmul_toy_float32", "matmul_toy_float64"]
    assert outcomes == {f"test_{name}": "passed" for name in [*names, "view_shares_memory_toy"]}
    assert set(new_device.attributes("//tests:all")["ops_test_toy"]["tags"]) == {"toy", "toy_sdk", "toy_sdk>=2.1"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('plugins = "//toy:backend"', "plugins is a list"),
        ('plugins = ["toy.backend"]', 'written as "//package:name"'),
        ('pools = {"gpu": "big"}', "pools gives each key its properties"),
        # The interpreter is not asked, so nothing tells of the device.
        ('plugins = ["//toy:backend"], use_existing_python = False', 'unknown device "toy"'),
    ],
)
def test_set_up_refuses(new_device, arguments, message):
    file = new_device.folder / "WORKSPACE"
    text = file.read_text()
    file.write_text(text.replace('plugins = ["//toy:backend"]', arguments))
    result = new_device.bazel("query", "//tests:all")
    file.write_text(text)
    assert result.returncode != 0 and message in result.stdout, result.stdout


def run_on_toy(folder, plugin, *files):
    command = [sys.executable, "-B", "-m", "devtest.runner", *files, "--test_devices=toy", "--xml_output_file=out.xml"]
    result = processes.run(
        command, folder, DEVTEST_PLUGINS=plugin, PYTHONPATH=f"{processes.ROOT}:{EXAMPLES}/new_device"
    )
    return result, processes.outcomes(folder / "out.xml")


def test_toy_device_needs_each_override_of_its_backend(tmp_path):
    bare = "import devtest, toy.device\n@devtest.register_backend\nclass Bare(devtest.Backend):\n  name = 'toy'\n"
    processes.write(tmp_path, {"bare.py": bare + "  def devices(self): return ['toy:0']"})
    _, outcomes = run_on_toy(tmp_path, "bare", EXAMPLES / "new_device/tests/ops_test.py")
    failed = {name for name, outcome in outcomes.items() if outcome != "passed"}
    assert failed == {"test_add_toy_complex64", "test_matmul_toy_float32", "test_matmul_toy_float64", "test_sort_toy"}


def test_toy_device_runs_devtests_own_suites(tmp_path):
    suites = [processes.ROOT / f"testing/suites/tensor_ops/{name}_test.py" for name in ("cat", "clamp", "flip")]
    result, outcomes = run_on_toy(tmp_path, "toy.backend", *suites)
    assert result.returncode == 0, result.stdout
    assert len(outcomes) > 100 and set(outcomes.values()) == {"passed"}


@pytest.mark.parametrize("example", ["monorepo", "new_device"])
def test_examples_have_the_published_bazelrc_lines(example):
    published = (processes.ROOT / "tools/devtest.bazelrc").read_text().splitlines()
    copied = (EXAMPLES / example / ".bazelrc").read_text().splitlines()
    assert [line for line in published if not line.startswith("#") and line not in copied] == []


def test_module_exposes_every_repository_that_the_rules_define():
    source = (processes.ROOT / "tools/private/repositories/all.bzl").read_text()
    used = re.search(r"use_repo\(([^)]*)\)", (processes.ROOT / "MODULE.bazel").read_text())[1]
    assert sorted(re.findall(r'"(\w+)"', used)) == sorted(re.findall(r'name = "(devtest_\w+)"', source))
