"""Lays out a target's runfiles, as a private copy for one run."""

import os
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

from devtest.cli.bundling import manifest
from devtest.cli.bundling.manifest import Launcher, Target


def lay_out(archive: zipfile.ZipFile, target: Target, root: Path) -> None:
    (root / target.workspace).mkdir(parents=True)
    first_of: dict[str, Path] = {}
    for path, digest in target.files.items():
        file = root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if digest in first_of:
            # The loader knows a library by its inode, and would load a second copy as another library.
            os.link(first_of[digest], file)
            continue
        with archive.open(f"{manifest.CONTENTS}/{digest}") as member, file.open("xb") as copy:
            shutil.copyfileobj(member, copy, 1 << 20)
        file.chmod(0o555)
        first_of[digest] = file
    for launcher in target.launchers:
        _write_launcher(launcher, root)


def python_path(launcher: Launcher, root: Path) -> str:
    """That of Bazel's launcher: the runfiles, the rules' `imports`, then each repository."""
    repositories = sorted(each.name for each in root.iterdir() if each.is_dir() and each.name != manifest.LIBRARIES)
    folders = (os.path.normpath(root / each) for each in ["", *launcher.imports, *repositories])
    return os.pathsep.join(dict.fromkeys(folders))


def _write_launcher(launcher: Launcher, root: Path) -> None:
    file = root / launcher.path
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("x") as script:
        script.write(
            "#!/bin/sh\n"
            f'export PYTHONPATH={shlex.quote(python_path(launcher, root))}${{PYTHONPATH:+:"$PYTHONPATH"}}\n'
            f"export PYTHONSAFEPATH=1 RUNFILES_DIR={shlex.quote(str(root))}\n"
            f'exec {shlex.join([sys.executable, str(root / launcher.main)])} "$@"\n'
        )
    file.chmod(0o555)
