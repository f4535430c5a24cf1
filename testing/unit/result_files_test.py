import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from devtest.result_files import JUNIT_XML, Kind, ResultFile
from devtest.settings import UsageError

OLD, NEW = "<testsuites>old</testsuites>", "<testsuites>new</testsuites>"


def xml(path, inputs=()):
    return ResultFile(path, JUNIT_XML, "--xml", inputs)


@pytest.fixture
def old(tmp_path):
    (tmp_path / "r.xml").write_text(OLD)
    return tmp_path / "r.xml"


@pytest.mark.parametrize("before", ["", OLD, '\ufeff<?xml version="1.0"?>\r\n<!-- a\nb -->\n<testsuite name="cut'])
def test_replaces_its_own_kind(old, before):
    old.write_text(before)
    xml(old).write(NEW)
    assert old.read_text() == NEW
    assert os.listdir(old.parent) == [old.name]


@pytest.mark.parametrize("before", ["import torch", "<project/>", f"SAMPLE = '{OLD}'", "<!-- -->" * 5000])
def test_refuses_another_kind(old, before):
    old.write_text(before)
    with pytest.raises(UsageError, match=r"--xml cannot write .*r\.xml: it exists and is not JUnit XML"):
        xml(old)
    assert old.read_text() == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_refuses_an_input_under_any_name(old, link):
    link(old, old.with_name("other"))
    with pytest.raises(UsageError, match="also an input"):
        xml(old.with_name("other"), ["absent", old])


@pytest.mark.parametrize("name", [".", "new/", "r.xml/below", "x" * 300, "loop", "/proc/r.xml", "/dev/fd/987"])
def test_refuses_early_what_cannot_be_written(old, monkeypatch, name):
    monkeypatch.chdir(old.parent)
    os.symlink("loop", "loop")
    with pytest.raises(UsageError, match="--xml cannot write"):
        xml(name)


def test_makes_folders_only_when_it_writes_and_where_it_was_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = xml("a/b/r.xml")
    assert os.listdir() == []
    monkeypatch.chdir("/")
    file.write(NEW)
    assert (tmp_path / "a/b/r.xml").read_text() == NEW


def test_keeps_a_link_and_a_mode_across_removal(old):
    link = old.with_name("link.xml")
    link.symlink_to(old.name)
    old.chmod(0o660)
    file = xml(link)
    file.remove_old()
    assert not old.exists()
    file.write(NEW)
    assert link.is_symlink() and old.read_text() == NEW
    assert stat.S_IMODE(old.stat().st_mode) == 0o660


def test_a_full_disk_keeps_the_old_file(old):
    with pytest.raises(UsageError, match=r"No space.*Make room"), xml(old).open() as file:
        file.write(b"<testsuites>")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert old.read_text() == OLD
    assert os.listdir(old.parent) == [old.name]


def test_overwrites_a_file_that_is_mounted(old, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EBUSY, "busy")

    monkeypatch.setattr(Path, "replace", refuse)
    xml(old).write(NEW)
    assert old.read_text() == NEW


def test_an_executable_can_run_even_where_mktemp_made_the_file(tmp_path):
    (tmp_path / "made").touch(0o600)
    for name in ("made", "new"):
        ResultFile(tmp_path / name, Kind("a script", b"#!", executable=True), "--output").write("#!/bin/sh\n")
        assert (tmp_path / name).stat().st_mode & stat.S_IXUSR


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    file = xml(tmp_path / "pipe")
    file.remove_old()
    file.write(NEW)
    assert os.read(reader, 100).decode() == NEW
    os.close(reader)


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_standard_output_is_added_to_even_if_it_is_a_file(tmp_path, name):
    program = (
        f"from devtest.result_files import *; print('before'); file = ResultFile({name!r}, JUNIT_XML, '--xml'); "
        "file.remove_old(); file.write('xml '); print('after')"
    )
    with open(tmp_path / "log", "w") as log:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.run([sys.executable, "-c", program], stdout=log, env=environment, check=True)
    assert (tmp_path / "log").read_text() == "before\nxml after\n"
