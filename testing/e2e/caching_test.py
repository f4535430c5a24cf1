"""A cached result is reused exactly while the interpreter, its packages, the driver and the profile stay the same."""

import subprocess
import sys
import sysconfig

from testing.e2e import processes
from testing.e2e.workspace import Workspace

FILES = {
    "BUILD": """
        load("@devtest//tools:defs.bzl", "py_device_test")
        py_device_test(name = "a", srcs = ["a.py"], devices = ["cpu"])
    """,
    "a.py": """
        import os, unittest
        class TestA(unittest.TestCase):
            def test_a(self): print(os.environ["LD_LIBRARY_PATH"])
    """,
    "machine.json": '{"version": 1, "facts": {}}',
}


def test_only_a_change_reruns_a_test(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "ours.pth").write_text(sysconfig.get_path("purelib"))
    workspace = Workspace(tmp_path, FILES, f'driver_folder = "{tmp_path}/driver"')
    # As without the wrapper, Bazel's own flag names the interpreter.
    flags = [f"--repo_env=DEVTEST_PYTHON={tmp_path}/venv/bin/python", "--repo_env=DEVTEST_HARDWARE=machine.json"]

    def is_reused():
        found = workspace.test("//:a", "--noincompatible_sandbox_hermetic_tmp", *flags, LD_LIBRARY_PATH="/the/driver")
        return {"PASSED": False, "(cached) PASSED": True}[found["a_cpu"]]

    changes = [
        (packages, {"new-1.0.dist-info/RECORD": "a package arrives"}),
        (packages, {"new-1.0.dist-info/RECORD": "it is rebuilt under the same version"}),
        (tmp_path, {"driver/version": "NVRM version: 570", "driver/gpus/0/information": "Model: T4"}),
        (tmp_path, {"driver/version": "NVRM version: 580"}),
        (tmp_path, {"driver/gpus/0/information": "Model: H100"}),
        (workspace.folder, {"machine.json": '{"version": 1, "facts": {"gpus": 1}}'}),
    ]
    try:
        assert [is_reused(), is_reused()] == [False, True]
        assert "/the/driver" in workspace.text("a_cpu")
        for folder, files in changes:
            processes.write(folder, files)
            assert not is_reused(), files
        processes.write(packages, {"__pycache__/unrelated.pyc": ""})
        assert is_reused()
    finally:
        workspace.close()
