"""The package as pip installs it, from a wheel and from a git URL, used away from the checkout and with no Bazel."""

import ast
import importlib.metadata
import json
import re
import shutil
import sys
import tarfile
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from testing.e2e import installing, processes

PROJECT = tomllib.loads((processes.ROOT / "pyproject.toml").read_text())["project"]
PACKAGE_FILES = {
    str(path.relative_to(processes.ROOT))
    for path in (processes.ROOT / "devtest").rglob("*")
    if path.is_file() and path.name != "BUILD.bazel" and "__pycache__" not in path.parts
}
USER_TEST = """
    import torch
    from devtest import TestCase, dtypes, instantiate_device_type_tests, run_tests

    class TestThird(TestCase):
        @dtypes(torch.float32, torch.int32)
        def test_divides(self, device, dtype):
            self.assertEqual(torch.tensor(1 / 3, device=device).to(dtype), 1 / 3)

    instantiate_device_type_tests(TestThird, globals(), only_for="cpu")

    if __name__ == "__main__":
        run_tests()
"""


def run(folder, *command, exit_code=0):
    result = processes.run(command, folder, PYTHONPATH="")
    assert result.returncode == exit_code, result.stdout
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout as it is now, committed."""
    folder = tmp_path_factory.mktemp("source") / "devtest"
    shutil.copytree(processes.ROOT, folder, ignore=shutil.ignore_patterns(".git", "bazel-*", ".*_cache", ".venv"))
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for words in (["init", "--template="], ["add", "--all"], ["commit", "--message=Everything"]):
        run(folder, *git, *words)
    return folder


@pytest.fixture(scope="module")
def sdist(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run(repository, sys.executable, "-m", "hatchling", "build", "--target=sdist", f"--directory={folder}")
    return next(folder.iterdir())


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    """Built from the sdist, which shows that one whole."""
    folder = tmp_path_factory.mktemp("wheel")
    run(folder, sys.executable, "-m", "pip", "wheel", "--no-index", "--no-build-isolation", "--no-deps", sdist)
    return next(folder.iterdir())


@pytest.fixture(scope="module", params=["wheel", "git"])
def programs(request, wheel, repository, tmp_path_factory):
    """The bin folder of an environment that has devtest. With no index, the pinned packages must meet its ranges."""
    folder = tmp_path_factory.mktemp("venv")
    source = wheel if request.param == "wheel" else f"git+{repository.as_uri()}"
    python = installing.layered_venv(folder)
    run(folder, python, "-m", "pip", "install", "--no-index", "--no-build-isolation", source)
    assert run(folder, python, "-c", "import devtest; print(devtest.__file__)").startswith(str(folder))
    return python.parent


def test_wheel_holds_the_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == PACKAGE_FILES


def test_sdist_holds_the_package_and_what_builds_it(sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names == PACKAGE_FILES | {".gitignore", "PKG-INFO", "README.md", "pyproject.toml"}


def test_dependencies_are_what_the_package_imports():
    trees = [ast.parse((processes.ROOT / name).read_bytes()) for name in PACKAGE_FILES if name.endswith(".py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    outside = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names - {"devtest"}
    outside -= {"cuda", "triton"}  # They are used only on a GPU, and a CUDA build of torch brings them.
    providers = importlib.metadata.packages_distributions()
    imported = {canonicalize_name(providers.get(name, [name])[0]) for name in outside}
    assert imported == {canonicalize_name(Requirement(text).name) for text in PROJECT["dependencies"]}


def test_module_has_the_package_version():
    assert re.search(r'version = "(.*)"', (processes.ROOT / "MODULE.bazel").read_text())[1] == PROJECT["version"]


def test_doctor(programs, tmp_path):
    profile = json.loads(run(tmp_path, programs / "devtest", "doctor", "--json"))
    assert profile["details"]["torch"].startswith(importlib.metadata.version("torch"))


def test_python_runs_a_file_and_report_reads_its_results(programs, tmp_path):
    processes.write(tmp_path, {"third_test.py": USER_TEST})
    run(tmp_path, programs / "python", "third_test.py", "--xml_output_file=out.xml", exit_code=1)
    outcomes = processes.kinds(processes.outcomes(tmp_path / "out.xml"))
    assert outcomes == {"test_divides_cpu_float32": "passed", "test_divides_cpu_int32": "failure"}
    run(tmp_path, programs / "devtest", "report", "out.xml", "--html=page.html", exit_code=1)
    assert "test_divides" in (tmp_path / "page.html").read_text()


def test_pytest_finds_the_plugin(programs, tmp_path):
    processes.write(tmp_path, {"third_test.py": USER_TEST})
    words = ["third_test.py::TestThird::test_divides", "--test_dtypes=float32", "--junitxml=out.xml"]
    run(tmp_path, programs / "python", "-m", "pytest", *words)
    assert processes.outcomes(tmp_path / "out.xml") == {"test_divides_cpu_float32": "passed"}


def test_plugin_imports_no_torch_in_another_project(programs, tmp_path):
    test = """
        import sys

        def test_it(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("devtest")
            assert not {"torch", "numpy", "absl"} & set(sys.modules)
    """
    last = "import atexit, sys; atexit.register(lambda: print('torch at exit:', 'torch' in sys.modules))"
    processes.write(tmp_path, {"test_other.py": test, "conftest.py": last})
    assert "torch at exit: False" in run(tmp_path, programs / "python", "-m", "pytest")


@pytest.mark.parametrize("programs", ["wheel"], indirect=True)
def test_mypy_sees_the_types(programs, tmp_path):
    # Reading torch's types would take a minute.
    config = """
        [mypy]
        [mypy-torch.*,numpy.*,hypothesis.*,rich.*,pytest.*,PIL.*]
        follow_imports = skip
        follow_imports_for_stubs = True
    """
    code = """
        from devtest import Policy, assert_clsoe, tol
        reveal_type(Policy(seed=1).leak_check)
        tol(atol="small", rtol=0.1)
    """
    processes.write(tmp_path, {"mypy.ini": config, "user.py": code})
    mypy = installing.cached("linters", "linters.txt", "install_venv", "bin/python") / "bin" / "mypy"
    output = run(tmp_path, mypy, f"--python-executable={programs / 'python'}", "user.py", exit_code=1)
    assert re.findall(r"user.py:(\d): error: .*\[(.*)\]", output) == [("1", "attr-defined"), ("3", "arg-type")]
    assert re.search(r'Revealed type is "(builtins\.)?bool"', output)
