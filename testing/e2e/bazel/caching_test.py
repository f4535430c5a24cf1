"""A cached result is reused exactly while all that a test can import, the driver and the profile stay the same."""

import json
import subprocess
import sys
import sysconfig
import uuid
from pathlib import Path

import pytest

from testing.e2e import processes
from testing.e2e.workspace import Workspace

FILES = {
    "BUILD": """
        load("@devtest//tools:defs.bzl", "py_device_test")
        py_device_test(name = "a", srcs = ["a.py"], devices = ["cpu"])
        py_device_test(name = "strays", srcs = ["b.py"], devices = ["cpu"])
        py_device_test(name = "declares", srcs = ["b.py"], devices = ["cpu"], data = ["lib/beside.py"])
        py_device_test(name = "uncached", srcs = ["b.py"], devices = ["cpu"], tags = ["external"])
    """,
    "a.py": """
        import os, unittest
        class TestA(unittest.TestCase):
            def test_a(self): print(os.environ["LD_LIBRARY_PATH"], os.environ["HIP_VISIBLE_DEVICES"])
    """,
    "b.py": """
        import os, pathlib, sys, tempfile, unittest
        made = tempfile.mkdtemp()
        pathlib.Path(made, "generated.py").touch()
        sys.path += [made, str(pathlib.Path(__file__).resolve().parent / "lib")]
        class TestB(unittest.TestCase):
            def test_b(self): import beside, generated
    """,
    "lib/beside.py": "",
    "machine.json": '{"version": 1, "facts": {}}',
}
FINGERPRINT = processes.ROOT / "tools/private/repositories/fingerprint.py"
SECRET = str(uuid.uuid4())


@pytest.fixture
def packages(tmp_path):
    """The site-packages of tmp_path/venv."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    return next(tmp_path.glob("venv/lib/*/site-packages"))


def test_only_a_change_reruns_a_test_and_no_run_leaves_the_environment_in_reach(tmp_path, packages):
    processes.write(tmp_path, {"editable/mine/__init__.py": ""})
    (packages / "ours.pth").write_text(f"{sysconfig.get_path('purelib')}\n{tmp_path}/editable")
    workspace = Workspace(tmp_path, FILES, f'driver_folder = "{tmp_path}/driver"')
    # The second is common in a .bazelrc, and keeps Bazel from looking at some files.
    flags = ["--sandbox_add_mount_pair=/tmp", "--noexperimental_check_output_files"]
    variables = {"DEVTEST_PYTHON": tmp_path / "venv/bin/python", "DEVTEST_HARDWARE": "machine.json", "TOKEN": SECRET}

    def is_reused():
        found = workspace.test("//:a", *flags, LD_LIBRARY_PATH="/the/driver", HIP_VISIBLE_DEVICES="3", **variables)
        return {"PASSED": False, "(cached) PASSED": True}[found["a_cpu"]]

    changes = [
        (packages, {"new-1.0.dist-info/RECORD": "a package arrives"}),
        (tmp_path, {"editable/mine/__init__.py": "broken"}),
        (tmp_path, {"driver/version": "NVRM version: 570", "driver/gpus/0/information": "Model: T4"}),
        (tmp_path, {"driver/version": "NVRM version: 580"}),
        (tmp_path, {"driver/gpus/0/information": "Model: H100"}),
        (workspace.folder, {"machine.json": '{"version": 1, "facts": {"gpus": 1}}'}),
    ]
    try:
        assert not is_reused()
        events = tmp_path / "output/devtest/test-events.json"
        assert "//:a_cpu" in events.read_text() and events.parent.stat().st_mode & 0o077 == 0
        # Through every link, as `zip -r` and the uploaders of CI services go.
        assert processes.run(["grep", "-Rls", "--exclude-dir=external", SECRET, "."], workspace.folder).stdout == ""
        assert is_reused()
        assert "/the/driver 3" in workspace.text("a_cpu")
        for folder, files in changes:
            processes.write(folder, files)
            assert not is_reused(), files
        found = workspace.test("//:strays", "//:declares", "//:uncached", *flags, **variables)
        assert found == {"strays_cpu": "FAILED", "declares_cpu": "PASSED", "uncached_cpu": "PASSED"}
        assert "lib/beside.py, which Bazel does not know of" in workspace.text("strays_cpu")
    finally:
        workspace.close()


def editable(project):
    return json.dumps({"url": project.as_uri(), "dir_info": {"editable": True}})


@pytest.mark.parametrize(
    ("file", "matters"),
    [
        ("SITE/installed/core.py", True),
        ("SITE/installed/new.py", True),
        ("SITE/installed-1.dist-info/RECORD", True),
        ("SITE/copied_by_hand.py", True),
        ("on path/module.py", True),
        ("on path/package/kernels/jit-source.cu", True),
        ("on path/package/large.so", True),
        ("linked/core.py", True),
        ("hooked project/python/hooked/core.py", True),
        ("zipped.zip", True),
        ("SITE/installed/__pycache__/core.pyc", False),
        ("on path/.git/HEAD", False),
        ("on path/report.html", False),
        ("on path/venv/lib/other.py", False),
    ],
)
def test_the_fingerprint_covers_what_can_be_imported(tmp_path, packages, file, matters):
    sources = ["on path/module.py", "on path/venv/pyvenv.cfg", "linked/core.py", "hooked project/python/hooked/core.py"]
    processes.write(tmp_path, dict.fromkeys([*sources, "zipped.zip"], "1") | {"on path/package/large.so": "1" * 2**21})
    (tmp_path / "on path/package/link").symlink_to(tmp_path / "linked")
    (tmp_path / "on path/package/loop").symlink_to(tmp_path / "on path/package")
    installed = {
        "installed/core.py": "1",
        "installed-1.dist-info/RECORD": "installed/core.py,sha256=1,1",
        "paths.pth": f"{tmp_path}/on path\n{tmp_path}/zipped.zip",
        "hooked-1.dist-info/RECORD": "__editable___hooked_finder.py,sha256=1,1",
        "hooked-1.dist-info/direct_url.json": editable(tmp_path / "hooked project"),
    }
    processes.write(packages, installed)

    def fingerprint():
        return subprocess.check_output([tmp_path / "venv/bin/python", "-I", FINGERPRINT])

    before = fingerprint()
    path = Path(tmp_path, file.replace("SITE", str(packages)))
    processes.write(path.parent, {path.name: "2" * (path.stat().st_size if path.exists() else 1)})
    assert (fingerprint() != before) == matters
