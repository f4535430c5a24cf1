"""Runs bundles whose tests are shell scripts, so that neither Bazel nor torch is needed."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from devtest.cli.bundling import archive, manifest
from devtest.cli.bundling.manifest import Target
from devtest.result_files import ResultFile

SHARDED = 'touch "$TEST_SHARD_STATUS_FILE"; '


class Bundle:
    def __init__(self, folder):
        self.folder, self.logs, self._tests = folder, folder / "tests-testlogs", []
        (folder / "tmp").mkdir()

    def add(self, name, script, tags=(), **fields):
        source = self.folder / f"{len(self._tests)}.sh"
        source.write_text(f"#!/bin/sh\n{script}\n")
        target = Target(f"//pkg:{name}", list(tags), "ws/pkg/program", "ws", **fields)
        self._tests.append((target, {target.executable: source}))
        archive.write(ResultFile(self.folder / "tests.pyz", archive.KIND, "-o"), self._tests)

    def start(self, *words, **variables):
        environment = {"PATH": os.environ["PATH"], "TMPDIR": str(self.folder / "tmp"), **variables}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
        return subprocess.Popen(
            [sys.executable, "-S", "tests.pyz", *words], cwd=self.folder, env=environment, **options
        )

    def run(self, *words, **variables):
        process = self.start(*words, **variables)
        self.output = process.communicate(timeout=120)[0]
        assert not os.listdir(self.folder / "tmp")
        return process.returncode

    def statuses(self):
        events = [json.loads(line) for line in (self.logs / "bundle-events.json").read_text().splitlines()]
        results = [(each["id"]["testResult"], each["testResult"]["status"]) for each in events if "testResult" in each]
        return {(each["label"][6:], each["shard"], each["attempt"]): status for each, status in results}

    def log(self, folder):
        return (self.logs / "pkg" / folder / "test.log").read_text().splitlines()[2:]


@pytest.fixture
def bundle(tmp_path):
    return Bundle(tmp_path)


def wait_for(path):
    deadline = time.monotonic() + 60
    while not (path.exists() and path.read_text().endswith("\n")):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid_file):
    return Path("/proc", pid_file.read_text().strip()).exists()


def test_every_way_to_fail(bundle):
    bundle.add("good", "true")
    bundle.add("exits", r"printf 'bad \001\377 ]]> <text>\n'; exit 7")
    bundle.add("crashes", "kill -SEGV $$")
    bundle.add("leaves_early", 'touch "$TEST_PREMATURE_EXIT_FILE"')
    bundle.add("cannot_shard", "true", shards=2)
    assert bundle.run() == 3
    failed = {key[0] for key, status in bundle.statuses().items() if status == "FAILED"}
    assert failed == {"exits", "crashes", "leaves_early", "cannot_shard"}
    for text in (
        "exit 7",
        "Segmentation fault",
        "prematurely",
        "TEST_SHARD_STATUS_FILE",
        "]]> <text>",
        "4 failed, 1 passed",
    ):
        assert text in bundle.output
    assert "]]> <text>" in ElementTree.parse(bundle.logs / "pkg/exits/test.xml").findtext(".//error")


def test_a_timeout_ends_the_test_and_all_that_it_started(bundle, tmp_path):
    bundle.add("hangs", f"trap 'exit 0' TERM; setsid sleep 100 & echo $! >{tmp_path}/pid; sleep 100 & wait")
    assert bundle.run("--test_timeout=1") == 3
    assert bundle.statuses() == {("hangs", 1, 1): "TIMEOUT"}
    assert not is_running(tmp_path / "pid")


def test_shards_arguments_and_variables(bundle):
    script = 'echo "$TEST_SHARD_INDEX/$GTEST_TOTAL_SHARDS $TEST_TIMEOUT $TESTBRIDGE_TEST_ONLY $A $B $C $D [$SECRET]"'
    fields = {"args": ["a b", "$HOME"], "env": {"A": "rule"}, "env_inherit": ["D"], "shards": 2, "timeout": "long"}
    bundle.add("t", SHARDED + script + "; printf '%s\\n' \"$@\"", **fields)
    flags = ["--test_filter=f*", "--test_arg=--last", "--test_env=A=flag", "--test_env=B=x=y", "--test_env=C"]
    assert bundle.run(*flags, C="passed", D="inherited", SECRET="no") == 0
    for index in range(2):
        first = f"{index}/2 900 f* rule x=y passed inherited []"
        assert bundle.log(f"t/shard_{index + 1}_of_2") == [first, "a b", "$HOME", "--last"]


def test_libraries_come_from_this_pythons_wheels_first(bundle, tmp_path):
    folders = [tmp_path / "site" / name for name in ("nvidia/cu13/lib", "nvidia/cudnn/lib", "torch/lib")]
    for folder in folders:
        folder.mkdir(parents=True)
    bundle.add("t", 'echo "$LD_LIBRARY_PATH"; echo "$PYTHONPATH"', env_inherit=["LD_LIBRARY_PATH"])
    assert bundle.run(PYTHONPATH="site", LD_LIBRARY_PATH="/driver") == 0
    libraries, python_path = bundle.log("t")
    assert libraries.split(":")[:-1] == [*map(str, folders), "/driver"]
    assert python_path == str(tmp_path / "site")


def test_device_tests_can_be_given_more_shards(bundle):
    bundle.add("device", SHARDED, env={"DEVTEST_TARGET": json.dumps({"device": "cpu", "devices": ["cpu"]})})
    bundle.add("plain", "true")
    assert bundle.run("--test_sharding_strategy=forced=2") == 0
    assert sorted(bundle.statuses()) == [("device", 1, 1), ("device", 2, 1), ("plain", 1, 1)]


def test_a_flaky_target_gets_three_attempts(bundle, tmp_path):
    bundle.add("second_time", f"test -e {tmp_path}/tried || ! touch {tmp_path}/tried", flaky=True)
    bundle.add("never", "false", flaky=True)
    assert bundle.run("//pkg:second_time") == 0
    assert "FLAKY" in bundle.output
    assert (bundle.logs / "pkg/second_time/test_attempts/attempt_1.log").exists()
    assert bundle.run("//pkg:never", "-o", bundle.logs) == 3
    assert bundle.statuses() == {("never", 1, attempt): "FAILED" for attempt in (1, 2, 3)}
    assert not (bundle.logs / "pkg/second_time").exists()


def test_targets_run_side_by_side_unless_exclusive(bundle, tmp_path):
    meet = "touch {0}/{1}; until test -e {0}/{2}; do sleep 0.01; done; sleep 0.1; touch {0}/{1}.done"
    bundle.add("a", meet.format(tmp_path, "a", "b"))
    bundle.add("b", meet.format(tmp_path, "b", "a"))
    bundle.add("_", f"test -e {tmp_path}/a.done -a -e {tmp_path}/b.done", tags=["exclusive"], timeout="long")
    assert bundle.run("--jobs=3", "--test_timeout=30") == 0


@pytest.mark.parametrize("cases", ["", "<testcase><skipped/></testcase>", '<testcase status="notrun"/>'])
def test_a_run_with_no_case_is_not_green(bundle, cases):
    bundle.add("t", f"echo '<testsuite>{cases}</testsuite>' >$XML_OUTPUT_FILE")
    assert bundle.run() == 4


def test_selections_that_run_nothing(bundle):
    bundle.add("t", "true", tags=["cpu"])
    assert bundle.run("--list") == 0
    assert bundle.output == "//pkg:t  [cpu]\n"
    assert bundle.run("//pkg:typo") == 2
    assert not bundle.logs.exists()
    assert bundle.run("--test_tag_filters=gpu") == 4


@pytest.mark.parametrize(("number", "exit_code"), [(signal.SIGTERM, 8), (signal.SIGKILL, -9)])
def test_a_run_that_is_stopped_says_what_never_ended(bundle, tmp_path, number, exit_code):
    bundle.add("a", "true")
    bundle.add("b", f"echo $$ >{tmp_path}/pid; exec sleep 100")
    bundle.add("c", "true")
    process = bundle.start("--jobs=1")
    wait_for(tmp_path / "pid")
    rival = bundle.start("-o", bundle.logs)
    assert "another bundle is writing" in rival.communicate()[0]
    process.send_signal(number)
    process.communicate()
    assert process.returncode == exit_code
    assert bundle.statuses() == {("a", 1, 1): "PASSED", ("b", 1, 1): "INCOMPLETE", ("c", 1, 1): "INCOMPLETE"}
    assert bundle.start("//pkg:a", "-o", bundle.logs).communicate()[0].count("PASSED") == 2


def test_a_users_files_are_never_deleted_or_replaced(bundle):
    bundle.add("t", 'echo data >"$TEST_UNDECLARED_OUTPUTS_DIR/a.txt"')
    (bundle.logs / "pkg/t").mkdir(parents=True)
    own = [bundle.logs / "notes.txt", bundle.logs / "pkg/t/notes.txt", bundle.logs / "pkg/t/test.xml"]
    for file in own:
        file.write_text("mine")
    assert bundle.run("-o", bundle.logs) == 2
    assert "test.xml is in the way" in bundle.output
    assert bundle.run("-o", own[0]) == 2
    assert bundle.run() == 0
    assert (bundle.folder / "tests-testlogs-2/pkg/t/test.xml").exists()
    assert [file.read_text() for file in own] == ["mine"] * 3
    own.pop().unlink()
    assert [bundle.run("-o", bundle.logs) for _ in range(2)] == [0, 0]
    assert [file.read_text() for file in own] == ["mine"] * 2
    assert zipfile.ZipFile(bundle.logs / "pkg/t/test.outputs/outputs.zip").read("a.txt") == b"data\n"


def test_an_edited_event_file_deletes_nothing_outside_its_folder(bundle):
    bundle.add("t", "true")
    assert bundle.run() == 0
    events = bundle.logs / "bundle-events.json"
    events.write_text(events.read_text().replace("pkg/t/test.log", "../0.sh"))
    (bundle.logs / "pkg/t/test.log").unlink()
    assert bundle.run("-o", bundle.logs) == 0
    assert (bundle.folder / "0.sh").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2"),
        ('{"ws/pkg/program":', '{"../../../program":', "leaves its folder"),
        ('"//pkg:t"', '"//..:t"', "leaves its folder"),
        ('"machine": ""', '"machine": "vax"', "holds programs for vax"),
    ],
)
def test_a_bundle_that_cannot_run_here_is_refused(bundle, old, new, message):
    bundle.add("t", "true")
    with zipfile.ZipFile(bundle.folder / "tests.pyz") as original:
        members = {name: original.read(name) for name in original.namelist()}
    members[manifest.MEMBER] = members[manifest.MEMBER].replace(old.encode(), new.encode())
    with zipfile.ZipFile(bundle.folder / "tests.pyz", "w") as changed:
        for name, data in members.items():
            changed.writestr(name, data)
    assert bundle.run() == 2
    assert message in bundle.output


def test_a_damaged_copy_is_refused(bundle):
    bundle.add("t", "true")
    path = bundle.folder / "tests.pyz"
    data = bytearray(path.read_bytes())
    data[data.index(b"files/" + zipfile.ZipFile(path).namelist()[-2][6:].encode()) + 72] ^= 1
    path.write_bytes(data)
    assert bundle.run() == 1
    assert "copy it again" in bundle.output


def test_a_python_with_no_torch_is_named(bundle, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/torch.py").write_text("raise ModuleNotFoundError('no torch here')")
    bundle.add("t", "true", env={"DEVTEST_TARGET": '{"device": "cuda", "devices": ["cuda"]}'})
    assert bundle.run(PYTHONPATH="site") == 2
    assert "no torch here. Start the bundle with the Python that has torch" in bundle.output
