"""The launch lint beside torch's own, which is a regular expression, on the CUDA headers that torch installs."""

import contextlib
import io
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from torch.testing._internal import check_kernel_launches as peer

from devtest.cli import lint
from testing.benchmarks.timing import Result, best_times, race

HEADERS = sorted((Path(torch.__file__).parent / "include").rglob("*.cuh"))


def checking(check: Callable[[str], int], texts: Sequence[str]) -> Callable[[], int]:
    def work() -> int:
        with contextlib.redirect_stderr(io.StringIO()):
            return sum(map(check, texts))

    return work


def command(*words: object) -> Callable[[], object]:
    def work() -> None:
        done = subprocess.run([sys.executable, *map(str, words)], capture_output=True)
        # Finding an unchecked launch is no fault here.
        if done.returncode and b"Kernel launches:" not in done.stdout:
            raise RuntimeError(done.stderr.decode())

    return work


def run() -> Iterator[Result]:
    texts = [path.read_text() for path in HEADERS]
    launching = [text for text in texts if "<<<" in text]
    checks = lint.check_code_for_cuda_kernel_launches, peer.check_code_for_cuda_kernel_launches
    for name, chosen in (
        (f"torch's {len(texts)} .cuh files", texts),
        (f"the {len(launching)} with launches", launching),
    ):
        yield race(name, *(checking(check, chosen) for check in checks))

    branches = "".join(f"else if (n == {n}) {{ k<{n}><<<g, b>>>(x); }}\n" for n in range(3000))
    chain = checking(checks[0], [f"void f() {{ if (a) {{}} {branches} C10_CUDA_KERNEL_LAUNCH_CHECK(); }}"])
    yield Result("3,000 launches in one chain of else-ifs", *best_times(chain, rounds=3))

    one = [next(path for path, text in zip(HEADERS, texts, strict=True) if text in launching)]
    yield Result("start, and check one file", *best_times(command("-m", "devtest", "lint", *one)), goal=0.3)
    program = f"import sys, {peer.__name__} as peer; list(map(peer.check_file, sys.argv[1:]))"
    for name, files in (("one file", one), (f"all {len(HEADERS)}", HEADERS)):
        ours, theirs = command("-m", "devtest", "lint", *files), command("-c", program, *files)
        yield race(f"{name}, as a command", ours, theirs, goal=1, rounds=3)
