"""devtest's rules beside plain py_test, in a scratch workspace."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from testing.benchmarks.timing import Result, Work, best_times, race
from testing.e2e import processes
from testing.e2e.workspace import Workspace

LOADS = 'load("@devtest//tools:defs.bzl", "py_device_test")\nload("@rules_python//python:defs.bzl", "py_test")\n'
OURS = 'py_device_test(name = "t%d" % n, srcs = ["case.py"])'
PLAIN = 'py_test(name = "t%d_%s" % (n, device), srcs = ["case.py"], main = "case.py", deps = ["@devtest//devtest"])'
FILES = {
    "one/BUILD": LOADS
    + 'py_device_test(name = "case", srcs = ["case.py"], devices = ["cpu"])\n'
    + 'py_test(name = "plain", srcs = ["plain.py"])',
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
            uncached = ["test", "--nocache_test_results"]
            yield race(
                "a one-case target, and a py_test that imports torch",
                lambda: bazel(workspace, *uncached, "//one:case_cpu"),
                lambda: bazel(workspace, *uncached, "//one:plain"),
                goal=1,
            )
            plain = analysis(workspace, "plain", f'{PLAIN} for device in ("cpu", "cuda")')
            yield race(
                "analysing 1000 py_device_tests, and 2000 py_tests", analysis(workspace, "ours", OURS), plain, 1 / 1.2
            )
        finally:
            workspace.close()

    def wrapper(*words: str, **variables: str) -> Work:
        command, environ = [processes.ROOT / "tools" / "bazel", *words], processes.environment(**variables)
        return lambda: subprocess.run(command, cwd=processes.ROOT, env=environ, check=True, capture_output=True)

    wrapper("test", "//...")()
    yield Result("bazel test //... with nothing changed", *best_times(wrapper("test", "//...")), goal=1)
    yield Result("the wrapper's share", *best_times(wrapper("test", "//...", BAZEL_REAL="/bin/true")), goal=0.05)
