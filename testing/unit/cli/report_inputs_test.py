"""Reading results. report_data holds real output of Bazel 7.7.1 and gtest, with paths replaced and long events cut."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path, PurePath

import pytest

import devtest
from devtest.cli.reporting import events, findings, inputs, junit, testlogs
from devtest.cli.reporting.model import Case, Status
from devtest.settings import UsageError

DATA = Path(__file__).parent / "report_data"
TARGETS = {
    "//demo:bad_test_cpu": "failed",
    "//demo:broken": "failed to build",
    "//demo:filtered": "filtered out",
    "//demo:flaky": "flaky",
    "//demo:linalg_test_cpu": "passed",
    "//demo:linalg_test_cuda": "SKIPPED",
    "//demo:linalg_test_cuda_magma": "SKIPPED",
    "//demo:no": "failed",
    "//demo:ok": "passed",
    "//demo:slow": "timed out",
}
BUILD_FAILURE = "Bazel ended with BUILD_FAILURE, so tests may be missing: see its output."


class Workspace:
    """As the recorded run left it."""

    def __init__(self, top):
        self.root, self.out = top / "my workspace", top / "output base/execroot/devtest/bazel-out"
        self.link, self.event_file = self.root / "bazel-testlogs", self.root / events.BAZEL_FILE
        shutil.copytree(DATA / "logs", self.out / "k8-opt/testlogs", copy_function=shutil.copyfile)
        for path in self.out.rglob("*.xml"):
            os.utime(path, (0, 0))
        self.root.mkdir()
        self.link.symlink_to(self.out / "k8-opt/testlogs")
        base = top / "output base"
        text = (DATA / "bazel_7_events.json").read_text()
        self.event_file.write_text(
            text.replace("file:///OUTPUT_BASE", base.as_uri()).replace("/OUTPUT_BASE", str(base))
        )

    def edit_events(self, change):
        changed = (change(json.loads(line)) for line in self.event_file.read_text().splitlines())
        self.event_file.write_text("".join(json.dumps(each) + "\n" for each in changed if each))

    def load(self):
        return load(self.link)


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def load(path, event_file=None):
    (machine,) = inputs.load([str(path)], event_file)
    return machine


def statuses(machine):
    return {each.label: each.status for each in machine.targets}


def by_name(results):
    return {each.case.name: each for each in results}


def is_about(event, kind, label):
    return event["id"].get(kind, {}).get("label") == label


def test_a_real_run(workspace):
    machine = workspace.load()
    results = by_name(machine.results)
    assert statuses(machine) == TARGETS
    assert len(machine.results) == 15
    assert (machine.started, machine.stale_logs, machine.problems) == ("2027-01-02T12:31:02Z", 0, (BUILD_FAILURE,))
    assert machine.warnings == ("//demo:ok: the driver is old",)
    assert results["//demo:flaky"].status is Status.FLAKY
    assert results["//demo:slow"].message == "the target timed out"
    assert results["//demo:no"].details.endswith("boom")
    assert results["//demo:no"].replay == "bazel test //demo:no"


def test_stale_logs_do_not_count(workspace):
    expected = workspace.load().results
    for stale in (
        "demo/linalg_test_cuda",
        "demo/filtered",
        "demo/broken",
        "demo/linalg_test_cpu/shard_1_of_3",
        "gone/x",
    ):
        (workspace.link / stale).mkdir(parents=True)
        shutil.copyfile(DATA / "results_v1.xml", workspace.link / stale / "test.xml")
    machine = workspace.load()
    assert (machine.results, machine.stale_logs, statuses(machine)) == (expected, 5, TARGETS)


def test_a_log_newer_than_the_events_does_not_count(workspace):
    os.utime(workspace.link / "demo/ok/test.xml", (2**32, 2**32))
    machine = workspace.load()
    assert "demo/ok/test.xml was written after the run" in machine.problems[0]
    assert "//demo:ok" not in by_name(machine.results)


def test_a_later_build_may_point_the_link_elsewhere(workspace):
    expected = workspace.load().results
    workspace.link.unlink()
    workspace.link.symlink_to(workspace.out / "k8-dbg/testlogs")
    assert workspace.load().results == expected


def test_a_copy_is_read_from_the_copy_and_never_takes_the_workspaces_events(workspace):
    copy = shutil.copytree(workspace.link, workspace.root / "old")
    assert load(copy).started is None
    assert statuses(load(copy))["//demo:linalg_test_cpu"] == "passed"
    (copy / "demo/ok/test.xml").unlink()
    assert "old/demo/ok/test.xml cannot be read" in load(copy, workspace.event_file).problems[0]
    shutil.copy(workspace.event_file, copy)
    assert statuses(load(copy)) == TARGETS


def test_a_part_of_the_logs(workspace):
    machine = load(workspace.link / "demo/linalg_test_cpu")
    assert (statuses(machine), len(machine.results)) == ({"//demo:linalg_test_cpu": "passed"}, 9)


def test_a_folder_of_machines(workspace, tmp_path):
    shutil.copytree(workspace.root, tmp_path / "all/a")
    shutil.copy(workspace.event_file, shutil.copytree(workspace.link, tmp_path / "all/b"))
    shutil.copy(DATA / "gtest.xml", tmp_path / "all")
    (tmp_path / "all/coverage.xml").write_text("<coverage/>")
    found = {each.name: (len(each.results), len(each.problems)) for each in inputs.load([f"ci={tmp_path}/all"])}
    assert found == {"ci/a/bazel-testlogs": (15, 1), "ci/b": (15, 1), "ci": (8, 0)}


def test_logs_that_events_name_by_a_remote_address(workspace):
    expected = workspace.load()
    text = workspace.event_file.read_text()
    workspace.event_file.write_text(text.replace("file://", "bytestream://cache/blobs").replace("/testlogs/", "/"))
    assert workspace.load() == expected


@pytest.mark.parametrize("content", ["", "<testsuites><testsuite><testcase name='a'", "\0\0", "<html/>"])
@pytest.mark.parametrize("has_events", [True, False])
def test_a_damaged_xml_file_is_named(workspace, content, has_events):
    path = workspace.link / "demo/linalg_test_cpu/shard_2_of_2/test.xml"
    path.write_text(content)
    os.utime(path, (0, 0))
    if not has_events:
        workspace.event_file.unlink()
    assert workspace.load().problems[0].startswith(str(path))


def test_a_failed_target_fails_although_its_cases_passed(workspace):
    def fail(event):
        if is_about(event, "testResult", "//demo:linalg_test_cpu"):
            event["testResult"]["status"] = "FAILED"
        return event

    workspace.edit_events(fail)
    (workspace.link / "demo/linalg_test_cpu/shard_1_of_2/test.log").write_text("LeakSanitizer")
    result = by_name(workspace.load().results)["//demo:linalg_test_cpu"]
    assert (result.status, result.details) == (Status.FAILED, "LeakSanitizer")


def test_one_bad_run_of_several_fails_the_case(workspace):
    def succeed(event):
        if is_about(event, "testResult", "//demo:no") and event["id"]["testResult"]["run"] == 1:
            event["testResult"]["status"] = "PASSED"
        return event

    workspace.edit_events(succeed)
    shutil.copy2(workspace.link / "demo/ok/test.xml", workspace.link / "demo/no/run_1_of_2/test.xml")
    result = by_name(workspace.load().results)["//demo:no"]
    assert (result.status, result.message) == (Status.FAILED, "in 1 of 2 runs: exited with error code 3")


@pytest.mark.parametrize("is_aborted", [True, False])
def test_a_target_that_was_never_started(workspace, is_aborted):
    def abandon(event):
        if is_about(event, "testResult", "//demo:ok") or is_about(event, "testSummary", "//demo:ok"):
            return is_aborted and {"id": event["id"], "aborted": {}}
        return event

    workspace.edit_events(abandon)
    assert statuses(workspace.load()) == TARGETS | {"//demo:ok": "not run"}


def test_events_that_are_cut_off_anywhere_are_a_problem(workspace):
    whole = workspace.event_file.read_bytes()
    line_ends = [index + 1 for index, byte in enumerate(whole[:-1]) if byte == ord("\n")]
    for length in [*range(0, len(whole), 2003), *line_ends[::8]]:
        workspace.event_file.write_bytes(whole[:length])
        assert str(workspace.event_file) in workspace.load().problems[0]


def test_the_events_of_a_build_are_no_test_run(workspace):
    workspace.event_file.write_text(workspace.event_file.read_text().replace('"command":"test"', '"command":"build"'))
    machine = workspace.load()
    assert not machine.results
    assert "describes `bazel build`" in machine.problems[0]


def test_a_bundles_results(tmp_path):
    def result(label, uri):
        outputs = [{"name": "test.xml", "uri": uri}]
        return {"id": {"testResult": {"label": label}}, "testResult": {"status": "PASSED", "testActionOutput": outputs}}

    plan = [{"testResult": {"label": label}} for label in ("//a:ran", "//a:big", "//a:late")]
    lines = [
        {"id": {"started": {}}, "children": plan, "started": {"startTimeMillis": "0"}},
        result("//a:ran", "a/r%20n/test.xml"),
        result("//a:escapes", "../outside.xml"),
        {"id": {"targetCompleted": {"label": "//a:big"}}, "aborted": {"reason": "SKIPPED", "description": "needs 2"}},
    ]
    (tmp_path / "logs/a/r n").mkdir(parents=True)
    for copy in ("logs/a/r n/test.xml", "outside.xml"):
        shutil.copy(DATA / "gtest.xml", tmp_path / copy)
    (tmp_path / "logs" / events.BUNDLE_FILE).write_text("\r\n".join(map(json.dumps, lines)))
    machine = load(tmp_path / "logs")
    assert {each.target for each in machine.results} == {"//a:ran"}
    assert [(each.status, each.reason) for each in machine.targets if each.label in ("//a:big", "//a:late")] == [
        ("SKIPPED", "needs 2"),
        ("not run", ""),
    ]
    assert len(machine.problems) == 1


@pytest.mark.parametrize("label", ["//a/b:c", "//:c", "@other//a:c"])
@pytest.mark.parametrize("below", ["", "shard_1_of_2", "run_2_of_3", "shard_1_of_2_run_2_of_3"])
def test_labels_and_folders(label, below):
    assert testlogs.label_of(testlogs.folder_of(label) / PurePath(below)) == label


def test_version_1_of_the_xml():
    document = junit.read(DATA / "results_v1.xml")
    assert (document.target, document.warnings) == ("//ops:add_test_cpu", ["first", "second"])
    assert [(each.status, each.message) for each in document.results] == [
        ("passed", ""),
        ("failed", "AssertionError: off by one"),
        ("failed", "killed by SIGSEGV"),
        ("skipped", "requires magma"),
        ("expected failure", ""),
        ("not run", "stopped at the first failure"),
    ]
    failure = document.results[1]
    assert failure.case == Case(
        "ops/add_test.py", "TestAdd.test_add", "TestAddCPU.test_add_cpu_float16", "cpu", "float16"
    )
    assert failure.seconds == 0.5
    assert failure.replay.endswith("TestAddCPU.test_add_cpu_float16")


def test_a_newer_xml_format_is_named(tmp_path):
    text = (DATA / "results_v1.xml").read_text().replace('"devtest_format" value="1"', '"devtest_format" value="99"')
    (tmp_path / "new.xml").write_text(text)
    assert "devtest_format 99" in load(tmp_path / "new.xml").problems[0]


def test_gtests_xml():
    results = by_name(junit.read(DATA / "gtest.xml", "//k:cpu_math_test_cuda_sm_ge_80").results)
    assert {name: (each.case.source, each.case.dtype, each.status) for name, each in results.items()} == {
        "Math.Adds": ("Math.Adds", "", "passed"),
        "Math.Fails": ("Math.Fails", "", "failed"),
        "Math.Skips": ("Math.Skips", "", "skipped"),
        "Math.DISABLED_Off": ("Math.DISABLED_Off", "", "skipped"),
        "Typed/0.Copies": ("Typed.Copies", "float", "passed"),
        "Typed/1.Copies": ("Typed.Copies", "int", "passed"),
        "Small/Sized.Fills/0": ("Sized.Fills", "", "passed"),
        "Small/Sized.Fills/1": ("Sized.Fills", "", "skipped"),
    }
    assert results["Math.Skips"].message == "requires magma"
    failure = results["Math.Fails"]
    assert failure.message == "Expected equality of these values: 1 2"
    assert "Expected: true" in failure.details
    assert failure.replay == "bazel test //k:cpu_math_test_cuda_sm_ge_80 --config=cuda --test_filter=Math.Fails"


@pytest.mark.parametrize(
    ("case", "status"),
    [
        ('<testcase name="a" status="notrun" result="suppressed"/>', "skipped"),
        ('<testcase name="a"><skipped type="pytest.xfail" message="known"/></testcase>', "expected failure"),
        ('<testcase name="a"><skipped type="pytest.xfail" message="[NOTRUN] crashes"/></testcase>', "skipped"),
        ('<testcase name="a"><skipped/><error/></testcase>', "failed"),
        ('<testcase name="a"/><testcase name="a"><error message="on teardown"/></testcase>', "failed"),
        ('<testcase time="0.000"/>', "not run"),
        ('<testcase name="a" time="nan"/><testcase name="a" time="1,5"/>', "passed"),
    ],
)
def test_other_runners_xml(tmp_path, case, status):
    (tmp_path / "a.xml").write_text(f"<testsuite>{case}</testsuite>")
    assert [(each.status, each.seconds) for each in load(tmp_path / "a.xml").results] == [(status, 0)]


def test_inputs_that_hold_nothing(tmp_path):
    assert "holds no test results" in load(tmp_path).problems[0]
    (tmp_path / "a.xml").write_text("<testsuites/>")
    assert "holds no case" in load(tmp_path / "a.xml").problems[0]
    with pytest.raises(UsageError, match="does not exist"):
        load(tmp_path / "absent")


def test_both_runners_give_the_same_cases(tmp_path):
    (tmp_path / "a_test.py").write_text(
        """
import torch
from devtest import TestCase, dtypes, instantiate_device_type_tests, onlyCUDA, run_tests

class TestA(TestCase):
    @dtypes(torch.float, torch.half)
    def test_a(self, device, dtype):
        assert dtype is torch.float

    @onlyCUDA
    def test_b(self, device): ...

instantiate_device_type_tests(TestA, globals(), only_for="cpu")
if __name__ == "__main__":
    run_tests()
"""
    )
    environment = {"PYTHONPATH": str(Path(devtest.__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    under_pytest = ["-m", "pytest", "-p", "devtest.runner.pytest_plugin", "--junitxml=theirs.xml"]
    for words, more in ((["a_test.py"], {"XML_OUTPUT_FILE": "ours.xml"}), (under_pytest, {})):
        subprocess.run([sys.executable, *words], cwd=tmp_path, env=environment | more, capture_output=True)
    ours, theirs = (load(tmp_path / name).results for name in ("ours.xml", "theirs.xml"))
    assert {each[:2] for each in ours} == {each[:2] for each in theirs}
    assert sorted((each.status, bool(each.replay)) for each in theirs) == [
        ("failed", True),
        ("passed", False),
        ("skipped", False),
    ]
    assert by_name(ours)["TestACPU.test_b_cpu"].message.startswith(findings.MEANT_FOR_OTHERS)
