"""What this machine and this Python offer the tests."""

import os
import site
import subprocess
import sys
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from devtest.cli.bundling.manifest import Target
from devtest.cli.bundling.runtime import runfiles
from devtest.hardware import gpus, profile
from devtest.hardware.profile import Profile
from devtest.settings import UsageError

_INHERITED = (*gpus.VISIBILITY_VARIABLES, "DEVTEST_GPU_SLOTS", "PYTHONHOME", "PYTHONNOUSERSITE", "USER")
_PROBE_SECONDS = 300
_PROBE = """
import pathlib, sys
from devtest.hardware import profile
pathlib.Path(sys.argv[1]).write_text(profile.of_this_machine().to_json())
"""


def library_folders(python_path: Sequence[str]) -> list[str]:
    """Those of NVIDIA's wheels, then torch's own: the libraries that `import torch` would load."""
    patterns = ("nvidia/*/lib", "torch/lib")
    return [str(each.absolute()) for name in patterns for top in python_path for each in sorted(Path(top).glob(name))]


def base_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """What every test gets from this machine: as little as under Bazel, plus the way to this Python's packages."""
    user_path = [os.path.abspath(each) for each in environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    variables = {name: environ[name] for name in _INHERITED if name in environ} | {
        "LD_LIBRARY_PATH": search_path(*library_folders(sys.path), environ.get("LD_LIBRARY_PATH")),
        "PATH": search_path(os.path.dirname(sys.executable), environ.get("PATH"), "/bin:/usr/bin:/usr/local/bin"),
        "PYTHONUSERBASE": site.getuserbase(),  # A test has another HOME.
    }
    return variables | ({"PYTHONPATH": search_path(*user_path)} if user_path else {})


def search_path(*folders: str | Path | None) -> str:
    """An empty entry would mean the current folder."""
    return os.pathsep.join(str(each) for each in folders if each)


def probe(archive: zipfile.ZipFile, targets: Sequence[Target], work: Path, environ: Mapping[str, str]) -> Profile:
    """In another process, so that this one holds neither torch nor a GPU while the tests run."""
    python_path, plugins = str(work), ""
    if host := next((each for each in targets if each.launchers and each.env.get("DEVTEST_PLUGINS")), None):
        runfiles.lay_out(archive, host, work / "plugins")
        launcher = next((each for each in host.launchers if each.path == host.executable), host.launchers[0])
        python_path, plugins = runfiles.python_path(launcher, work / "plugins"), host.env["DEVTEST_PLUGINS"]
    variables = {"PYTHONPATH": search_path(python_path, environ.get("PYTHONPATH")), "DEVTEST_PLUGINS": plugins}
    command = [sys.executable, "-P", "-c", _PROBE, str(work / "hardware.json")]
    try:
        subprocess.run(command, env={**environ, **variables}, capture_output=True, timeout=_PROBE_SECONDS, check=True)
    except subprocess.SubprocessError as error:
        cause = os.fsdecode(getattr(error, "stderr", None) or b"").strip().rpartition("\n")[2] or "it gave no answer"
        raise UsageError(
            f"{sys.executable} cannot describe this machine: {cause}. Start the bundle with the Python that has torch."
        ) from None
    return profile.load(work / "hardware.json")
