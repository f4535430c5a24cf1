"""Runs an `@isolated` case under a runner that cannot give it a process of its own: pytest or unittest."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from absl.flags import FLAGS

from devtest import replay, settings, this_process
from devtest.cases.case import Case

__unittest = __tracebackhide__ = True


def is_needed(case: Case) -> bool:
    return case.test.marks.isolated and not this_process.is_supervised


def run(file: str, name: str, device: str) -> None:
    """Passes, skips or fails as the case does."""
    current = settings.current()
    ours = {variable for option in settings.OPTIONS for variable in option.variables}
    environ = {key: value for key, value in os.environ.items() if key not in ours and not key.startswith("TEST_")}
    environ |= {"PYTHONPATH": os.pathsep.join(sys.path), "DEVTEST_GPU_SLOTS": "0"}
    if leased := environ.pop("DEVTEST_LEASED_GPUS", None):
        environ["CUDA_VISIBLE_DEVICES"] = leased
    given = {FLAGS[flag].serialize() for flag in FLAGS if FLAGS[flag].present}
    with tempfile.TemporaryDirectory() as folder:
        xml = Path(folder, "case.xml")
        flags = {"test_filter": replay.exact_filter(name), "test_devices": device, "test_slow": current.slow}
        flags |= {"test_random_seed": current.seed, "test_output_dir": current.output_dir or "", "xml_output_file": xml}
        command = [
            sys.executable,
            "-m",
            "devtest.runner",
            file,
            *"\n".join(sorted(given)).splitlines(),
            *(f"--{flag}={value}" for flag, value in flags.items()),
        ]
        process = subprocess.run(command, env=environ, capture_output=True, text=True, errors="replace")
        if xml.exists() and (skipped := ElementTree.parse(xml).find(".//skipped")) is not None:
            raise unittest.SkipTest(skipped.get("message", ""))
    if process.returncode:
        raise AssertionError(f"it failed in its own process:\n{process.stdout}{process.stderr}")
