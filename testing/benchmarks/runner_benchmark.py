"""Whole processes: a test file under devtest and under torch.testing._internal, and the command line."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from testing.benchmarks.timing import Result, Work, best_times, race

OURS = "from devtest import TestCase, dtypes, instantiate_device_type_tests, parametrize, run_tests"
PEERS = """\
from torch.testing._internal.common_device_type import dtypes, instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase, parametrize, run_tests"""
FILE = """\
import torch
{imports}

class TestAdd(TestCase):
    @dtypes(torch.float32, torch.float64, torch.float16, torch.int32, torch.int64)
    @parametrize("n", range({count} // 5))
    def test_add(self, device, dtype, n):
        x = torch.ones(8, device=device, dtype=dtype)
        self.assertEqual(x + x, x * 2)

instantiate_device_type_tests(TestAdd, globals(), only_for="cpu")
if __name__ == "__main__":
    run_tests()
"""
UNSUPERVISED = """\
import os, runpy
from devtest.runner import processes
processes.is_being_watched = lambda: True
try:
    runpy.run_path("ours_10000.py", run_name="__main__")
except SystemExit as end:
    os._exit(end.code)
os._exit(1)
"""
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:devtest"]
PLUGIN = ["-p", "devtest.runner.pytest_plugin"]


def python(folder: Path, *words: str, **variables: str) -> Work:
    # With bytecode, as the installed peer has.
    environ = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONUNBUFFERED": "", **variables}
    options = {"cwd": folder, "env": environ, "check": True, "capture_output": True}
    return lambda: subprocess.run([sys.executable, *words], **options)


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in (5, 1000, 10_000, 100_000):
            (folder / f"ours_{count}.py").write_text(FILE.format(imports=OURS, count=count))
            (folder / f"peer_{count}.py").write_text(FILE.format(imports=PEERS, count=count))
        for count, goal in [(5, 2.3), (1000, None), (10_000, 4.5)]:
            ours, peer = f"ours_{count}.py", f"peer_{count}.py"
            yield race(f"python FILE, {count} cases", python(folder, ours), python(folder, peer), goal, rounds=3)
            under_pytest = python(folder, *PYTEST, *PLUGIN, ours), python(folder, *PYTEST, peer)
            yield race(f"pytest FILE, {count} cases", *under_pytest, goal and 2, rounds=3)
        yield Result("python -c 'import torch'", *best_times(python(folder, "-c", "import torch")))

        whole = python(folder, "ours_100000.py")
        yield Result("python FILE, 100000 cases", *best_times(whole, rounds=1))
        shard = python(folder, "ours_100000.py", TEST_TOTAL_SHARDS="8", TEST_SHARD_INDEX="3")
        yield Result("one of its 8 shards", *best_times(shard, rounds=1))

        unsupervised = python(folder, "-c", UNSUPERVISED)
        yield race("10000 cases with crash recovery, and without", python(folder, "ours_10000.py"), unsupervised, 0.95)

        for command in (["--help"], ["report", "--help"], ["lint", "--help"]):
            yield Result(
                f"devtest {' '.join(command)}", *best_times(python(folder, "-m", "devtest", *command)), goal=0.3
            )
