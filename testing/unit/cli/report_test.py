"""The command, and its three outputs."""

import base64
import hashlib
import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

import devtest
from devtest import cli
from devtest.cli.reporting.inputs import build_events
from devtest.cli.reporting.outputs import page
from devtest.results import CaseId, Result, Status
from devtest.runner.output import junit
from testing.unit.cli.reporting.samples import DATA

HOSTILE = ["</script><img src=x onerror=alert(1)>", "<!--<script>", "{{ 7 * 7 }}", "[/bold] :smile:", "\x9b2J\u202e"]


@pytest.fixture
def report(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            cli.main(["report", *map(str, words)])
        return stop.value.code, *capfd.readouterr()

    return run


@pytest.fixture
def logs(tmp_path):
    shutil.copyfile(DATA / "bazel_7_events.json", tmp_path / build_events.BAZEL_FILE)
    return shutil.copytree(DATA / "logs", tmp_path / "bazel-testlogs")


def write_xml(name, outcomes, about_run=()):
    results = [
        Result(CaseId(test, "", test, test, "cpu", test), status, 1, test, f"{test} failed")
        for test, status in outcomes.items()
    ]
    junit.write(Path(name), name, results, about_run)
    return name


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements = []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, "text": ""} | dict(attributes))

    def handle_data(self, text):
        if self.cdata_elem:
            self.elements[-1]["text"] += text

    def one(self, key, value):
        (element,) = (each for each in self.elements if each.get(key) == value)
        return element

    def data(self):
        return json.loads(self.one("id", "data")["text"])


def test_summary_from_a_subfolder(report, logs, monkeypatch):
    Path("demo").mkdir()
    monkeypatch.chdir("demo")
    code, out, _ = report()
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert code == 1
    assert {
        "TestLinalg.test_magma demo/linalg_test.py runs only on cuda",
        "//demo:linalg_test_cuda_magma SKIPPED, tagged cuda, gpu, magma",
        "//demo:ok: the driver is old",
        "Targets that passed without naming a case (1)",
        "Replay: bazel test //demo:no",
        "1 no half",
    } <= set(lines)
    assert lines[-2:] == [
        "15 cases: 3 failed, 1 flaky, 7 passed, 1 expected failure, 3 skipped",
        "FAILED: 3 cases failed; 4 targets did not pass; 1 problem with the input",
    ]


def test_a_pass_still_says_what_is_unknown_and_untested(report):
    xml = write_xml("a.xml", {"a": Status.PASSED, "b": Status.SKIPPED})
    code, out, _ = report(xml)
    assert (code, out.splitlines()[-1]) == (0, "PASSED, but 1 test ran nowhere")
    assert "unknown: with no build event file" in out
    assert report(xml, "--fail-on", "Flaky, NOWHERE")[0] == 1
    assert report(xml, "--fail-on=nowhere", "--allow=b")[0] == 0


def test_the_environment_in_the_events_reaches_no_output(report, logs):
    assert Path(build_events.BAZEL_FILE).read_text().count("hunter2") > 1
    _, out, _ = report("--html=out/a.html", "--json=out/a.json")
    assert "hunter2" not in out + Path("out/a.html").read_text() + Path("out/a.json").read_text()


def test_version_1_of_the_json_is_written_and_read(report, logs):
    expected = json.loads((DATA / "report_v1.json").read_text())
    for source in ("ci=bazel-testlogs", DATA / "report_v1.json"):
        code, out, err = report(source, "--against", DATA / "results_v1.xml", "--json=-")
        assert (code, json.loads(out)) == (1, expected | {"inputs": [Path(source).name.removeprefix("ci=")]})
        assert "FAILED" in err


def test_stored_reports_are_told_apart_by_their_files(report, logs):
    report("--json=a.json")
    shutil.copy("a.json", "b.json")
    out = report("a.json", "b.json", "x=a.json", "x=b.json", "--json=-")[1]
    assert [each["name"] for each in json.loads(out)["machines"]] == ["a.json", "b.json", "x", "x (2)"]


def test_only_a_report_that_passes_replaces_its_baseline(report):
    report(write_xml("a.xml", dict.fromkeys("abc", Status.PASSED)), "--json=last.json")
    words = [write_xml("a.xml", {"a": Status.PASSED, "b": Status.SKIPPED}), "--against=last.json", "--json=./last.json"]
    for _ in range(2):
        code, out, _ = report(*words, "--fail-on=lost")
        assert code == 1
        assert "1 vanished, 1 turned into skips, 0 new" in out
        assert "./last.json stays as it was" in out
    code, out, _ = report(*words)
    assert (code, out.splitlines()[-1]) == (
        0,
        "PASSED, but 1 test ran nowhere; 1 case vanished; 1 case turned into a skip",
    )
    assert report(*words, "--fail-on=lost")[0] == 0


@pytest.fixture
def stored(report):
    """A passing and a failing report in the folder `all`, each made from an XML file of the same name."""
    for name, status in {"cpu": Status.PASSED, "gpu": Status.FAILED}.items():
        report(write_xml("a.xml", {"a": status}), f"--json=all/{name}.json")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--json all/gpu.json all/cpu.json", "looks like one more input"),
        ("all --json all/gpu.json", "looks like one more input"),
        ("x=all/gpu.json --json all/../all/gpu.json", "also an input"),
        ("a.xml --html a.xml", "also an input"),
        ("--html a.xml all/cpu.json", "is not a report's page"),
        ("--json a.xml all/cpu.json", "is not a report's JSON"),
        ("a.xml --html all/gpu.json --json new.json", "is not a report's page"),
        ("a.xml --html index.html", "is not a report's page"),
        ("a.xml --json package.json", "is not a report's JSON"),
    ],
)
def test_no_other_file_is_replaced(report, stored, words, cause):
    Path("index.html").write_text("<!DOCTYPE html><title>Home</title>")
    Path("package.json").write_text('{"name": "devtest_report"}')
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    code, _, err = report(*words.split())
    assert (code, {path: path.read_bytes() for path in Path().rglob("*.*")}) == (2, before)
    assert cause in err


@pytest.mark.parametrize("given", ["all", "all/cpu.json all/gpu.json"])
def test_a_command_may_be_repeated(report, stored, given):
    for _ in range(2):
        assert report(*given.split(), "--json=all/both.json", "--html=all/both.html")[0] == 1
        assert len(json.loads(Path("all/both.json").read_text())["machines"]) == 2


def test_a_folders_stored_reports_count(report, stored):
    write_xml("all/b.xml", {"b": Status.PASSED})
    Path("all/settings.json").write_text("{}")
    assert report("all")[1].splitlines()[-2] == "3 cases: 1 failed, 2 passed"
    assert report("all", "--against=all/gpu.json")[0] == 0
    Path("all/gpu.json").rename("gpu.report")
    assert report("gpu.report")[1].splitlines()[-2] == "1 case: 1 failed"
    Path("all/gpu.json").write_text(Path("gpu.report").read_text()[:50])
    assert "gpu.json is cut off" in report("all")[2]


@pytest.mark.parametrize(
    ("place", "expected"), [("all/.hidden", 1), ("linked", 1), ("all/venv/lib", 0), ("out", 0), (".", 0)]
)
def test_where_a_search_looks(report, place, expected):
    for folder in ("all/venv/lib", "all/.hidden", "linked", "out"):
        Path(folder).mkdir(parents=True)
    Path("all/venv/pyvenv.cfg").touch()
    for name, destination in {"more": "../linked", "bazel-out": "../out", "up": "..", "loop": "."}.items():
        Path("all", name).symlink_to(destination)
    write_xml("all/a.xml", {"a": Status.PASSED})
    write_xml(f"{place}/b.xml", {"b": Status.FAILED})
    assert report("all")[0] == expected


def test_doubts_are_in_the_headline(report, logs):
    Path("a.xml").write_text("<testsuite><testcase name='a'><flakyFailure>FIRST</flakyFailure></testcase></testsuite>")
    out = report("a.xml")[1]
    assert out.splitlines()[-1] == "PASSED, but 1 case passed only when tried again"
    assert "flaky: FIRST" in out
    assert "holds your whole environment" in report()[2]
    Path(build_events.BAZEL_FILE).unlink()
    assert report("bazel-testlogs/demo/ok")[1].splitlines()[-1] == "PASSED, but 1 input may hold logs of earlier runs"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "bazel-testlogs does not exist"),
        (["a.xml", "--fail-on=nowere"], "Did you mean 'nowhere'"),
        (["a.xml", "--fail-on="], "unknown --fail-on condition"),
        (["a.xml", "--fail-on=lost"], "needs older results"),
        (["a.xml", "--against=empty.json"], "holds no case"),
        (["a.xml", "--html=a.xml/page.html"], "cannot write"),
        (["a.xml", "--html=x", "--json=./x"], "different files"),
        ([".", "--events=absent"], "one existing file"),
        (["new.json"], "version 99"),
        (["cut.json"], "cut.json is cut off"),
        ([DATA / "bazel_7_events.json"], "name the file with --events"),
    ],
)
def test_bad_usage(report, words, message):
    write_xml("a.xml", {"a": Status.PASSED})
    Path("new.json").write_text('{"devtest_report": 99}')
    Path("empty.json").write_text('{"devtest_report": 1, "machines": []}')
    Path("cut.json").write_text((DATA / "report_v1.json").read_text()[:999])
    code, _, err = report(*words)
    assert code == 2
    assert message in err


@pytest.mark.parametrize("status", [Status.FAILED, Status.SKIPPED])
def test_names_and_messages_stay_text(report, status):
    report(write_xml("tame.xml", {"a": status}), "--html=tame.html")
    xml = write_xml("a.xml", dict.fromkeys(HOSTILE, status), [("warning", each) for each in HOSTILE])
    _, out, _ = report(f"<b>={xml}", "--html=a.html")
    assert all(each.isprintable() for each in out.split("\n"))
    assert all(each in out for each in HOSTILE[:-1])
    shown = Page("a.html")
    assert [each["tag"] for each in shown.elements] == [each["tag"] for each in Page("tame.html").elements]
    assert "<" not in shown.one("id", "data")["text"]
    assert set(HOSTILE) <= set(shown.data()["texts"])


def test_the_page_loads_nothing_and_its_policy_admits_its_own_code(report, logs):
    report("--html=a.html")
    shown = Page("a.html")
    policy = shown.one("http-equiv", "Content-Security-Policy")["content"]
    assert policy.startswith("default-src 'none'")
    assert not any({"src", "href"} & each.keys() for each in shown.elements)
    for code in (shown.one("type", "module"), shown.one("tag", "style")):
        assert base64.b64encode(hashlib.sha256(code["text"].encode()).digest()).decode() in policy
    assert len(shown.data()["results"]) == 15


def test_the_page_bounds_tracebacks_and_keeps_every_case(report, monkeypatch):
    monkeypatch.setattr(page, "_DETAILS_BUDGET", 20)
    report(write_xml("a.xml", dict.fromkeys("abcd", Status.FAILED)), "--html=a.html")
    data = Page("a.html").data()
    assert [data["texts"][row[-2]] for row in data["results"]] == ["a failed", "b failed", *[page._LEFT_OUT] * 2]


@pytest.mark.parametrize("status", [Status.FAILED, Status.SKIPPED])
def test_long_lists_are_cut_unless_all_is_asked_for(report, status):
    xml = write_xml("a.xml", {f"test_{index:03}": status for index in range(600)})
    short = report(xml)[1]
    assert "and 580 more" in short
    assert "test_599" not in short
    assert "test_599" in report(xml, "--all")[1]


def test_it_imports_no_torch(logs):
    program = "import atexit, sys, devtest.cli; atexit.register(lambda: print(*sys.modules)); devtest.cli.main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "report", "--html=a.html"],
        cwd=logs.parent,
        env={"PYTHONPATH": str(Path(devtest.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    modules = set(done.stdout.splitlines()[-1].split())
    assert "jinja2" in modules
    assert not modules & {"torch", "numpy", "absl"}


def test_properties_are_stored_and_only_failures_keep_their_picture(report, monkeypatch):
    def case(name, inside=""):
        properties = f'<property name="picture" value="data:image/png;base64,{name}"/><property name="n" value="1"/>'
        return f'<testcase name="{name}"><properties>{properties}</properties>{inside}</testcase>'

    Path("a.xml").write_text(f"<testsuite>{case('a')}{case('b', '<error/>')}{case('c', '<error/>')}</testsuite>")
    report("a.xml", "--json=a.json")
    passed, failed, _ = json.loads(Path("a.json").read_text())["machines"][0]["results"]
    assert passed["properties"] == [["n", "1"]]
    assert failed["properties"] == [["picture", "data:image/png;base64,b"], ["n", "1"]]
    monkeypatch.setattr(page, "_PICTURES_BUDGET", 30)
    report("a.json", "--html=a.html")
    data = Page("a.html").data()
    assert (data["images"], data["pictures"]) == (["data:image/png;base64,b"], {"1": [0]})
    assert page._LEFT_OUT in data["texts"]
