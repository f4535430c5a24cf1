"""Reading a folder of test logs with its build events, from Bazel or from a bundle."""

import json
import os
import shutil
from pathlib import PurePath

import pytest

from devtest.cli.reporting.inputs import build_events, paths, testlogs
from devtest.cli.reporting.results import Status
from testing.unit.cli.reporting.samples import DATA, by_name, load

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
        self.link, self.event_file = self.root / "bazel-testlogs", self.root / build_events.BAZEL_FILE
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


def statuses(machine):
    return {each.label: each.status for each in machine.targets}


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
        os.utime(shutil.copyfile(DATA / "results_v1.xml", workspace.link / stale / "test.xml"), (0, 0))
    machine = workspace.load()
    assert (machine.results, machine.stale_logs, statuses(machine)) == (expected, 5, TARGETS)
    assert machine.problems == (BUILD_FAILURE,)
    os.utime(workspace.link / "gone/x/test.xml", (2**32, 2**32))
    assert "gone/x/test.xml was written after the run" in workspace.load().problems[0]


def test_the_events_are_found_in_the_output_base(workspace):
    expected = workspace.load().results
    private = workspace.out.parents[2] / build_events.PRIVATE_FILE
    private.parent.mkdir()
    workspace.event_file.rename(private)
    assert statuses(workspace.load()) == statuses(load(workspace.link.resolve())) == TARGETS
    workspace.event_file.write_text("left by an earlier set-up")
    os.utime(workspace.event_file, (0, 0))
    assert workspace.load().results == expected


def test_with_no_events_the_files_beside_the_xml_tell_of_failures(workspace):
    workspace.event_file.unlink()
    (workspace.link / "demo/ok/test.cache_status").write_bytes(bytes.fromhex("080110011801"))
    shard = workspace.link / "demo/linalg_test_cpu/shard_1_of_2"
    (shard / "test.cache_status").write_bytes(bytes.fromhex("080110001804"))
    (shard / "test.log").write_text("LeakSanitizer")
    machine = workspace.load()
    results = by_name(machine.results)
    assert (results["//demo:ok"].status, results["//demo:flaky"].status) == ("passed", "flaky")
    assert (statuses(machine)["//demo:linalg_test_cpu"], results["//demo:linalg_test_cpu"].details) == (
        "failed",
        "LeakSanitizer",
    )


def test_a_retry_that_fails_elsewhere_hides_no_failure(workspace):
    def fail(event):
        if is_about(event, "testResult", "//demo:flaky"):
            event["testResult"]["status"] = "FAILED"
        return event

    workspace.edit_events(fail)
    for name, cases in {
        "test_attempts/attempt_1.xml": "<testcase name='a'><failure>A1</failure></testcase>"
        "<testcase name='b'><failure>B1</failure></testcase>",
        "test.xml": "<testcase name='a'/><testcase name='b'><failure>B2</failure></testcase>",
    }.items():
        (path := workspace.link / "demo/flaky" / name).write_text(f"<testsuite>{cases}</testsuite>")
        os.utime(path, (0, 0))
    results = by_name(workspace.load().results)
    assert [(results[each].status, results[each].details) for each in "ab"] == [("flaky", "A1"), ("failed", "B2\n\nB1")]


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
    found = {each.name: (len(each.results), len(each.problems)) for each in paths.Loader().load([f"ci={tmp_path}/all"])}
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
    (tmp_path / "logs" / build_events.BUNDLE_FILE).write_text("\r\n".join(map(json.dumps, lines)))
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
