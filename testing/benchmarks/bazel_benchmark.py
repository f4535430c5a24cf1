"""devtest's rules beside plain py_test, in a scratch workspace."""

import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from testing.benchmarks import sample_files
from testing.benchmarks.timing import Result, Work, best_times, race
from testing.e2e import processes
from testing.e2e.workspace import Workspace

LOADS = """
load("@devtest//tools:defs.bzl", "cc_device_test", "py_device_test")
load("@rules_python//python:defs.bzl", "py_test")
"""
OURS = 'py_device_test(name = "t%d" % n, srcs = ["case.py"])'
PLAIN = 'py_test(name = "t%d_%s" % (n, device), srcs = ["case.py"], main = "case.py", deps = ["@devtest//devtest"])'
FILES = {
    "one/BUILD": LOADS
    + """
py_device_test(name = "case", srcs = ["case.py"], devices = ["cpu"])
py_test(name = "plain", srcs = ["plain.py"])
py_device_test(name = "many", srcs = ["many.py"], devices = ["cpu"])
py_test(name = "peer", srcs = ["peer.py"])
cc_device_test(name = "native", srcs = ["native.cc"], devices = ["cpu"])
cc_test(name = "gtest", srcs = ["native.cc"], deps = ["@devtest//tools/gtest:cpu"])
""",
    "one/many.py": sample_files.text("ours", 10_000),
    "one/peer.py": sample_files.text("peer", 10_000),
    "one/native.cc": """
        #include "devtest/device_test.h"
        struct Add : testing::TestWithParam<int> {};
        TEST_P(Add, Doubles) { EXPECT_EQ(GetParam() + GetParam(), 2 * GetParam()); }
        INSTANTIATE_TEST_SUITE_P(All, Add, testing::Range(0, 100));
    """,
    "one/plain.py": "import torch",
    "one/case.py": """
        import devtest, torch
        class TestOne(devtest.TestCase):
            def test_add(self, device):
                self.assertEqual(torch.ones(8, device=device) + 1, torch.full([8], 2.0))
        devtest.instantiate_device_type_tests(TestOne, globals())
    """,
    "ours/case.py": "",
    "plain/case.py": "",
}


def bazel(workspace: Workspace, *words: str) -> str:
    result = workspace.bazel(*words)
    if result.returncode:
        raise RuntimeError(result.stdout)
    return result.stdout


def uncached(workspace: Workspace, target: str) -> Work:
    return lambda: bazel(workspace, "test", "--nocache_test_results", f"//one:{target}")


def bundled(workspace: Workspace, target: str) -> Work:
    bundle, program = workspace.folder.parent / "tests.pyz", workspace.folder.parent / "bazel"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(workspace.command)} "$@"\n')
    program.chmod(0o755)
    pack = [sys.executable, "-m", "devtest", "bundle", f"//one:{target}", "--bazel", program, "-o", bundle]
    processes.run(pack, workspace.folder).check_returncode()
    return lambda: processes.run([sys.executable, bundle, "-o", "logs"], bundle.parent).check_returncode()


def analysis(workspace: Workspace, package: str, rules: str) -> Work:
    runs = iter(range(1000))

    def load_and_analyse() -> None:
        # New names each time, so that nothing is reused.
        first = next(runs) * 1000
        processes.write(
            workspace.folder, {f"{package}/BUILD": f"{LOADS}[{rules} for n in range({first}, {first + 1000})]"}
        )
        bazel(workspace, "build", "--nobuild", "--config=cuda", f"//{package}:all")

    return load_and_analyse


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder), FILES)
        try:
            bazel(workspace, "test", "//one:all")
            for work, ours, peer, goal in [
                ("a one-case target, and a py_test that imports torch", "case_cpu", "plain", 1),
                ("10000 cases, and a py_test of them under PyTorch's framework", "many_cpu", "peer", None),
                ("a cc_device_test of 100 cases, and a cc_test", "native_cpu", "gtest", None),
            ]:
                yield race(work, uncached(workspace, ours), uncached(workspace, peer), goal, rounds=3)
            yield race(
                "a bundle of the one-case target, and Bazel",
                bundled(workspace, "case_cpu"),
                uncached(workspace, "case_cpu"),
            )
            plain = analysis(workspace, "plain", f'{PLAIN} for device in ("cpu", "cuda")')
            yield race(
                "analysing 1000 py_device_tests, and 2000 py_tests",
                analysis(workspace, "ours", OURS),
                plain,
                1 / 1.2,
                rounds=12,
            )
        finally:
            workspace.close()

    def wrapper(*words: str, **variables: str) -> Work:
        command, environ = [processes.ROOT / "tools" / "bazel", *words], processes.environment(**variables)
        return lambda: subprocess.run(command, cwd=processes.ROOT, env=environ, check=True, capture_output=True)

    wrapper("test", "//...")()
    yield Result("bazel test //... with nothing changed", *best_times(wrapper("test", "//...")), goal=1)
    yield Result("the wrapper's share", *best_times(wrapper("test", "//...", BAZEL_REAL="/bin/true")), goal=0.05)
