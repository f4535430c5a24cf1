"""tools/bazel's installing, against a pretend conda."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from testing.e2e import processes

BAZEL = processes.ROOT / "tools" / "bazel"
PROGRAMS = "bash env realpath dirname sha256sum flock mkdir rm ln gcc chmod sleep cat touch"
CONDA = r"""#!/bin/bash
echo "$*" >>"$HOME/installs"
mkdir -p "$4/bin" "$4/share/bazel/install/key"
echo started
[[ -e $HOME/stall ]] && sleep 600
sleep 0.3
printf '#!/bin/bash\nprintf "<%%s>" "$@"' >"$4/bin/bazel-real"
chmod +x "$4/bin/bazel-real"
"""


@pytest.fixture
def home(tmp_path):
    (tmp_path / "bin").mkdir()
    for name in PROGRAMS.split():
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    (tmp_path / "bin" / "micromamba").write_text(CONDA)
    (tmp_path / "bin" / "micromamba").chmod(0o755)
    return tmp_path


def start(home, *words, **variables):
    environ = {"HOME": home, "PATH": home / "bin", "DEVTEST_CACHE": home / "a cache", "DEVTEST_PYTHON": sys.executable}
    environ |= {"DEVTEST_OPENBLAS_HOME": home, "DEVTEST_CUDNN_FRONTEND_HOME": home, "DEVTEST_GTEST_HOME": home}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    return subprocess.Popen([BAZEL, *(words or ["version"])], env={**environ, **variables}, **options)


def installs(home):
    return (home / "installs").read_text().count("bazel=")


def test_two_at_once_install_once_and_arguments_stay_whole(home):
    both = [start(home, "version", "a b", "$(c)") for _ in range(2)]
    assert [each.communicate()[0].endswith("<version><a b><$(c)>") for each in both] == [True, True]
    assert "installing" not in start(home).communicate()[0]
    assert installs(home) == 1


def test_an_interrupted_install_starts_again(home):
    (home / "stall").touch()
    with start(home) as first:
        assert "started\n" in first.stdout
        os.killpg(first.pid, signal.SIGKILL)
    (home / "stall").unlink()
    assert start(home).communicate()[0].endswith("<version>")
    assert installs(home) == 2


def test_bazelisks_bazel_is_used_as_it_is(home):
    assert start(home, BAZEL_REAL=shutil.which("echo")).communicate()[0].endswith("version\n")
    assert not (home / "installs").exists()


@pytest.mark.parametrize(
    ("missing", "variables", "advice"),
    [
        ("micromamba", {}, "install bazelisk"),
        ("gcc", {}, "apt install g++"),
        ("", {"DEVTEST_PYTHON": "/no/python"}, "name a Python that has torch"),
        ("", {"DEVTEST_PYTHON": ""}, "apt install python3"),
    ],
)
def test_a_missing_prerequisite_says_how_to_get_it(home, missing, variables, advice):
    if missing:
        (home / "bin" / missing).unlink()
    process = start(home, **variables)
    assert advice in process.communicate()[0].splitlines()[-1]
    assert process.returncode == 2
