"""Whole processes: a test file under devtest and under torch.testing._internal, and the command line."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from testing.benchmarks import sample_files
from testing.benchmarks.timing import Result, Work, best_times, race

UNSUPERVISED = """\
import os, runpy, sys
from devtest.runner.process import children
children.is_being_debugged = lambda: True
try:
    runpy.run_path(sys.argv.pop(), run_name="__main__")
except SystemExit as end:
    os._exit(end.code)
os._exit(1)
"""
PEAK_MEMORY = """\
import resource, subprocess, sys
subprocess.run([sys.executable, sys.argv[1]], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:devtest"]
PLUGIN = ["-p", "devtest.runner.pytest_plugin"]


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def files(self, cases: int, shape: str = "parametrized") -> list[str]:
        """Ours, then the peer's."""
        texts = {framework: sample_files.text(framework, cases, shape) for framework in sample_files.IMPORTS}
        return [self.write(f"{framework}_{shape}_{cases}.py", text) for framework, text in texts.items()]

    def write(self, name: str, text: str) -> str:
        (self._path / name).write_text(text)
        return name

    @contextlib.contextmanager
    def watch(self, name: str) -> Iterator[Work]:
        environ = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-m", "devtest", "watch", name]
        with subprocess.Popen(command, cwd=self._path, env=environ, stderr=subprocess.PIPE) as process:

            def save() -> None:
                self.write(name, (self._path / name).read_text() + "#")
                next(line for line in process.stderr if b"0 failed in" in line)

            next(line for line in process.stderr if b"waiting for a change" in line)
            time.sleep(5)  # A second process imports what the first run used.
            yield save
            process.terminate()

    def python(self, *words: str, status: int = 0, to_file: bool = False, **variables: str) -> Work:
        # With bytecode, as the installed peer has.
        environ = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONUNBUFFERED": "", **variables}

        def work() -> bytes:
            with open(self._path / "log", "wb") as file:
                streams = {"stdout": file if to_file else subprocess.PIPE, "stderr": subprocess.STDOUT}
                done = subprocess.run([sys.executable, *words], cwd=self._path, env=environ, **streams)
            if done.returncode != status:
                raise RuntimeError((done.stdout or (self._path / "log").read_bytes()).decode()[-2000:])
            return done.stdout

        return work


def beside_pytorch(folder: Folder) -> Iterator[Result]:
    for cases, goal in [(5, 2.5), (1000, None), (10_000, 4)]:
        ours, peer = folder.files(cases)
        yield race(f"python FILE, {cases} cases", folder.python(ours), folder.python(peer), goal, rounds=3)
        under_pytest = folder.python(*PYTEST, *PLUGIN, ours), folder.python(*PYTEST, peer)
        yield race(f"pytest FILE, {cases} cases", *under_pytest, goal and 2, rounds=3)
    to_file = (folder.python(file, to_file=True) for file in folder.files(10_000))
    yield race("python FILE > LOG, 10000 cases", *to_file, 4, rounds=3)
    under_unittest = (folder.python("-m", "unittest", file) for file in folder.files(10_000))
    yield race("python -m unittest FILE, 10000 cases", *under_unittest, rounds=2)
    for cases, shape in [(10_000, "written"), (10_000, "skipped"), (1000, "failing")]:
        works = (folder.python(file, status=int(shape == "failing")) for file in folder.files(cases, shape))
        yield race(f"python FILE, {cases} cases, {shape}", *works, rounds=2)
    yield Result("python -c 'import torch'", *best_times(folder.python("-c", "import torch")))


def watching(folder: Folder) -> Iterator[Result]:
    """From writing the file to the verdict's line in the log."""
    for cases in (5, 200):
        ours, peer = folder.files(cases)
        with folder.watch(ours) as save:
            goal = 10 if cases == 5 else None
            yield race(f"devtest watch, a save of {cases} cases", save, folder.python(peer), goal, rounds=3)


def several_ranks(folder: Folder) -> Iterator[Result]:
    """The peer starts two interpreters for each case, so it is timed on a few and its time is multiplied."""
    ours = folder.write("ours_ranks.py", sample_files.ranks_text("ours", 100))
    few, one = (folder.write(f"peer_ranks_{n}.py", sample_files.ranks_text("peer", n)) for n in (5, 1))
    our_time, of_few, of_one = best_times(*map(folder.python, (ours, few, one)), rounds=1)
    yield Result("100 cases of 2 ranks", our_time, of_one + 99 * (of_few - of_one) / 4, 10)


def growth(folder: Folder) -> Iterator[Result]:
    for cases in (5, 50_000, 100_000):
        ours, _ = folder.files(cases)
        yield Result(f"python FILE, {cases} cases", *best_times(folder.python(ours), rounds=1))
        yield Result("  its largest process", float(folder.python("-c", PEAK_MEMORY, ours)()), unit="MiB")
    shard = folder.python(ours, TEST_TOTAL_SHARDS="8", TEST_SHARD_INDEX="3")
    yield race("one of its 8 shards, and the whole", shard, folder.python(ours), rounds=1)


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder = Folder(Path(name))
        yield from beside_pytorch(folder)
        yield from watching(folder)
        yield from several_ranks(folder)
        yield from growth(folder)
        ours, _ = folder.files(10_000)
        unsupervised = folder.python("-c", UNSUPERVISED, ours)
        yield race("10000 cases with crash recovery, and without", folder.python(ours), unsupervised, 0.95)
        for command in ("--help", "report --help", "lint --help"):
            yield Result(f"devtest {command}", *best_times(folder.python("-m", "devtest", *command.split())), goal=0.3)
        yield Result("devtest doctor", *best_times(folder.python("-m", "devtest", "doctor")))
