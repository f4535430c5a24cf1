"""Runs real processes as a user would, with none of this run's own settings."""

import os
import signal
import subprocess
import textwrap
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[2]
PROFILES = ROOT / "testing" / "profiles"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
PRETEND_GPU = {"DEVTEST_PLUGINS": "testing.pretend_gpu", "PRETEND_GPU": "{}"}
_KEPT = ("DEVTEST_PYTHON", "DEVTEST_CACHE", "DEVTEST_CUDA_HOME")


def environment(**variables):
    ours = ("DEVTEST_", "PYTEST_", "TEST_", "PYTORCH_", "XML_OUTPUT")
    kept = {name: value for name, value in os.environ.items() if name in _KEPT or not name.startswith(ours)}
    return {**kept, "PYTHONPATH": str(ROOT), **{name: str(value) for name, value in variables.items()}}


def run(command, folder, input="", **variables):
    """Standard error is merged into `stdout`."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 600, "input": input}
    return subprocess.run(list(map(str, command)), cwd=folder, env=environment(**variables), **options)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))


def outcomes(*xml_files):
    """Each case's "passed", or its kind of outcome with the message and details, by name."""
    found = {}
    for case in (case for file in xml_files for case in ElementTree.parse(file).iter("testcase")):
        assert case.get("name") not in found
        bad = [f"{each.tag}: {each.get('message')}\n{each.text or ''}" for each in case if each.tag != "properties"]
        found[case.get("name")] = bad[0].strip() if bad else "passed"
    return found


def kinds(found):
    """`outcomes` without their messages."""
    return {name: text.partition(":")[0] for name, text in found.items()}


def heed_ctrl_c():
    """For `preexec_fn`: a shell makes its background jobs ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
