"""cuda_library, through real Bazel and nvcc in a workspace of its own. Nothing here needs a GPU."""

import json
import re
import shutil
from pathlib import Path

import pytest

from testing.e2e import processes
from testing.e2e.workspace import Workspace

FILES = {
    "BUILD.bazel": r"""
        load("@devtest//tools:defs.bzl", "cuda_library")
        load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

        cc_library(name = "base", hdrs = ["include/base.h"], strip_include_prefix = "include", defines = ["SUM=1,2"])
        cuda_library(
            name = "kernel",
            srcs = ["host.cc", "kernel.cu", "private.cuh"],
            hdrs = ["kernel.h"],
            local_defines = ["'WORDS=\"a, $$b\"'"],
            host_copts = ["-Wp,-DHOST_FLAG"],
            deps = [":base"],
        )
        cc_binary(name = "program", srcs = ["program.cc"], deps = [":kernel"])
        cuda_library(name = "ordered", srcs = ["ordered.cu"], tags = ["manual"])
        cuda_library(name = "undeclared", srcs = ["undeclared.cu"], tags = ["manual"])
    """,
    "include/base.h": "constexpr int kBase = 100;\n",
    "private.cuh": "constexpr int kPrivate = 10;\n",
    "kernel.h": "int answer();\nconst char* words();\nconst char* host_words();\n",
    "host.cc": "const char* host_words() { return WORDS; }\n",
    "kernel.cu": """
        #include "base.h"
        #include "kernel.h"
        #include "private.cuh"

        #ifndef HOST_FLAG
        #error "host_copts were lost"
        #endif

        __global__ void store(int* out) { *out = kBase; }
        int add(int a, int b) { return a + b; }
        int answer() { return kBase + kPrivate + add(SUM); }
        const char* words() { return WORDS; }
    """,
    "program.cc": """
        #include <cstdio>
        #include "kernel.h"

        int main() { std::printf("answer %d [%s] [%s]\\n", answer(), words(), host_words()); }
    """,
    "ordered.cu": """
        #if defined(NDEBUG) || defined(GONE) || LAST != 2 || __cplusplus < 202002
        #error "the last flag did not win"
        #endif
        #if defined(__OPTIMIZE__) && !defined(__CUDA_ARCH__)
        #error "-O0 did not win"
        #endif
    """,
    "undeclared.cu": '#include "private.cuh"\n',
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    made = Workspace(tmp_path_factory.mktemp("cuda_library"), FILES)
    yield made
    made.close()


def run_program(workspace, *flags, **variables):
    return workspace.bazel("run", "--config=cuda", "-c", "opt", *flags, "//:program", **variables).stdout


def test_links_into_a_program_and_follows_its_headers(workspace):
    assert "answer 113 [a, $b] [a, $b]" in run_program(workspace)
    processes.write(workspace.folder, {"private.cuh": "constexpr int kPrivate = 20;\n"})
    assert "answer 123" in run_program(workspace)
    processes.write(workspace.folder, {"include/base.h": "constexpr int kBase = 200;\n"})
    assert "answer 223" in run_program(workspace)


def test_an_undeclared_header_is_not_found(workspace):
    result = workspace.bazel("build", "--config=cuda", "-c", "opt", "//:undeclared")
    assert result.returncode and "private.cuh: No such file" in result.stdout


def architectures(workspace, *flags):
    output = workspace.bazel("aquery", "--config=cuda", *flags, "mnemonic(CudaCompile, deps(//:kernel))").stdout
    return re.findall(r",code=(\w+)", output) or output


def test_the_last_flag_wins_as_in_a_cc_file(workspace):
    words = ["-UNDEBUG", "-O0", "-DGONE", "-U", "GONE", "-ULAST", "-DLAST=1", "-D", "LAST=2"]
    flags = [*(f"--copt={word}" for word in words), "--cxxopt=-std=gnu++2a"]
    result = workspace.bazel("build", "--config=cuda", "-c", "opt", *flags, "//:ordered")
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("facts", "flags", "expected"),
    [
        ({}, [], ["compute_90", "sm_90"]),
        ({}, ["--@devtest//tools/cuda:any_gpu"], ["compute_75", "compute_90", "sm_90"]),
        ({"sm": "8.9"}, ["--@devtest//tools/cuda:any_gpu"], ["compute_89", "sm_89"]),
        ({"sm": 95}, [], ["compute_90"]),
        ({"sm": 60}, [], "this nvcc compiles for sm_75 and later, and the GPU is sm_60"),
    ],
)
def test_the_default_architecture_follows_the_machine(workspace, facts, flags, expected):
    processes.write(workspace.folder, {"machine.json": json.dumps({"version": 1, "facts": facts})})
    found = architectures(workspace, "--repo_env=DEVTEST_HARDWARE=machine.json", *flags)
    assert expected == found or expected in found


def test_architectures(workspace):
    chosen = architectures(workspace, "--@devtest//tools/cuda:archs=SM_90a, 8.0+PTX;sm_80")
    assert chosen == ["compute_80", "sm_80", "sm_90a"]


@pytest.mark.parametrize("value", ["sm_91", "hopper", "sm_80a"])
def test_a_bad_architecture_lists_the_choices(workspace, value):
    output = architectures(workspace, f"--@devtest//tools/cuda:archs={value}")
    assert f'"{value}" is no GPU architecture of this nvcc. Choose from sm_75, sm_80' in output


def test_a_missing_toolkit_matters_only_when_it_is_used(workspace, tmp_path):
    workspace.bazel("build", "--config=cuda", "--nobuild", "//:kernel")
    external = Path(workspace.bazel("info", "output_base").stdout.splitlines()[-1]) / "external"
    wheels = (external / "devtest_cuda" / "include").resolve().parent
    home = tmp_path / "cuda 13"

    plain = workspace.bazel("build", "//...", DEVTEST_CUDA_HOME=home)
    assert plain.returncode == 0, plain.stdout
    assert "needs_config_cuda" in workspace.bazel("build", "//:program", DEVTEST_CUDA_HOME=home).stdout
    assert workspace.bazel("query", "deps(//:kernel)", "--noimplicit_deps", DEVTEST_CUDA_HOME=home).returncode == 0
    assert f"devtest: no CUDA toolkit, since {home}/bin has no nvcc" in run_program(workspace, DEVTEST_CUDA_HOME=home)

    # As NVIDIA's installer lays it out.
    target = home / "targets" / "x86_64-linux"
    target.mkdir(parents=True)
    shutil.copytree(wheels / "bin", home / "bin")
    links = {target / "include": wheels / "include", target / "lib": wheels / "lib", home / "nvvm": wheels / "nvvm"}
    for link, to in (links | {home / "include": target / "include", home / "lib64": target / "lib"}).items():
        link.symlink_to(to)
    assert "[a, $b]" in run_program(workspace, DEVTEST_CUDA_HOME=home)
