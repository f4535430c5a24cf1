"""--config=asan, --config=memcheck and `bazel coverage` under real Bazel, on C++ with planted bugs."""

import re
import sys

import pytest

from testing.e2e import processes
from testing.e2e.workspace import Workspace

FILES = {
    "a/BUILD": """
        load("@devtest//tools:defs.bzl", "cc_device_test", "py_device_test")

        cc_library(name = "kernels", srcs = ["kernels.cc"], alwayslink = True)
        cc_binary(name = "libkernels.so", deps = [":kernels"], linkshared = True)
        py_library(name = "binding", srcs = ["binding.py", "unused.py"], data = [":libkernels.so"])
        py_device_test(name = "python", srcs = ["python_test.py"], deps = [":binding"])
        py_device_test(name = "passes", srcs = ["python_test.py"], deps = [":binding"], args = ["test_runs_on"])
        cc_device_test(name = "native", srcs = ["native_test.cc"], deps = [":kernels"], devices = ["cpu"])
    """,
    "a/kernels.cc": """
        #include <cstdlib>
        extern "C" float last(const float* x, int n) {
          return x[n - 1];  // in both
        }
        extern "C" int twice(int x) {
          return x * 2;  // in both
        }
        extern "C" int negated(int x) {
          return -x;  // in none
        }
        extern "C" void crash() { std::abort(); }
    """,
    "a/binding.py": """
        import ctypes
        library = ctypes.CDLL("a/libkernels.so")
        def last(x, size):
            return library.last(ctypes.c_void_p(x.data_ptr()), size)  # in python
        def in_a_child():
            return 1  # in python
        def after_the_crash():
            return 2  # in python
        def never():
            return 3  # in none
    """,
    "a/unused.py": "x = 1  # in none",
    "a/python_test.py": """
        import os, subprocess, sys, pytest, torch
        from a import binding
        from devtest import Checker, Input

        def test_reads_past_the_end(device): binding.last(torch.ones(5, device=device), 6)
        def test_overflows(): binding.library.twice(2**30)
        def test_is_right():
            with pytest.raises(RuntimeError):
                torch.ones(2) @ torch.ones(3)
            subprocess.run([sys.executable, "-c", "from a import binding; binding.in_a_child()"], check=True)
        def test_crashes():
            if "COVERAGE" in os.environ:
                binding.library.crash()
        def test_checker_reads_past_the_end():
            def op(x):
                binding.last(x, x.numel() + 1)
                return x + 1
            Checker(op, lambda x: x + 1).check(x=Input((5,), torch.float32))
        def test_runs_on(): binding.after_the_crash()
    """,
    "a/native_test.cc": """
        #include "devtest/device_test.h"
        extern "C" float last(const float* x, int n);
        extern "C" int twice(int x);
        extern "C" void crash();
        TEST(A, ReadsPastTheEnd) { last(devtest::Buffer<float>(5).data(), 6); }
        TEST(A, Overflows) { twice(1 << 30); }
        TEST(A, OverflowsAgain) { twice(1 << 30); }
        TEST(A, IsRight) { EXPECT_EQ(twice(2), 4); }
        TEST(A, Crashes) { if (getenv("COVERAGE")) crash(); }
    """,
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    made = Workspace(tmp_path_factory.mktemp("instrumented"), FILES)
    yield made
    made.close()


def failures(workspace, target):
    return {name: text for name, text in workspace.outcomes(target).items() if text != "passed"}


def test_asan_fails_each_case_that_has_a_finding(workspace):
    found = workspace.test("//a:python_cpu", "//a:native_cpu", "--config=asan")
    assert found == {"python_cpu": "FAILED", "native_cpu": "FAILED"}
    overrun, overflow = r"heap-buffer-overflow(?s:.*)a/kernels.cc:3", r"kernels.cc:6:\d+: runtime error: signed integer"
    expected = {
        "a/python_cpu": {
            "test_reads_past_the_end[cpu]": overrun,
            "test_checker_reads_past_the_end": overrun,
            "test_overflows": overflow,
        },
        "a/native_cpu": {"ReadsPastTheEnd": overrun, "Overflows": overflow, "OverflowsAgain": overflow},
    }
    for target, reports in expected.items():
        failed = failures(workspace, target)
        assert failed.keys() == reports.keys()
        for name, report in reports.items():
            assert re.search(report, failed[name]) and re.search(report, workspace.text(target))


def test_a_bundle_keeps_its_sanitizer(workspace, tmp_path):
    bazel = tmp_path / "bazel"
    bazel.write_text(f'#!/bin/sh\nexec {" ".join(map(repr, workspace.command))} "$@"\n')
    bazel.chmod(0o755)
    pack = ["-m", "devtest", "bundle", "//a:native_cpu", "--config=asan", "--bazel", bazel, "-o", tmp_path / "a.pyz"]
    processes.run([sys.executable, *pack], workspace.folder).check_returncode()
    result = processes.run([sys.executable, "a.pyz"], tmp_path, PYTHONPATH="")
    assert "heap-buffer-overflow" in result.stdout and "Cases: 3 failed, 2 passed" in result.stdout, result.stdout


def test_with_no_gpu_the_real_compute_sanitizer_is_found_and_nothing_passes(workspace):
    assert workspace.test("//a:python_cuda", "--config=memcheck", **processes.NO_GPU) == {"python_cuda": "FAILED"}
    assert "========= COMPUTE-SANITIZER" in workspace.text("a/python_cuda")


def lines_in(report):
    """How often each line ran, by the comment that says which tests run it."""
    hits = {}
    for record in report.read_text().split("end_of_record"):
        for source in re.findall(r"SF:(.*)", record):
            text = FILES[source].lstrip("\n").splitlines()
            for number, count in re.findall(r"(?m)^DA:(\d+),(\d+)", record):
                if "# in " in (line := text[int(number) - 1].replace("//", "#")):
                    hits.setdefault(line.partition("# in ")[2], []).append(int(count) > 0)
    return hits


def test_coverage_has_both_languages_across_processes_and_crashes(workspace):
    result = workspace.bazel("coverage", "//a:python_cpu", "//a:passes_cpu", "//a:native_cpu")
    assert "1 test passes and 2 fail locally" in result.stdout, result.stdout
    everything = {"both": [True] * 2, "python": [True] * 3, "none": [False] * 3}
    assert lines_in(workspace.logs("a/python_cpu", "coverage.dat")[0]) == everything
    assert lines_in(workspace.logs("a/native_cpu", "coverage.dat")[0]) == {"both": [True] * 2, "none": [False]}
    assert lines_in(workspace.folder / "bazel-out/_coverage/_coverage_report.dat") == everything
    assert lines_in(workspace.logs("a/passes_cpu", "coverage.dat")[0])["python"] == [False, False, True]
