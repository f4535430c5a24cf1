"""Reading JUnit XML, whichever runner wrote it."""

import subprocess
import sys
from pathlib import Path

import pytest

import devtest
from devtest.cli.reporting import findings
from devtest.cli.reporting.inputs import junit
from devtest.cli.reporting.results import Case
from devtest.settings import UsageError
from testing.unit.cli.reporting.samples import DATA, by_name, load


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
    assert failure.message == "Expected equality of these values: 1 2; Value of: false Actual: false Expected: true"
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
        ('<testcase name="a" status="fail"/>', "failed"),
        ('<testcase name="a" status="disabled"/>', "skipped"),
        ('<testcase name="a"/><testcase name="a"><flakyFailure/></testcase>', "flaky"),
        ('<testcase name="a"><flakyError/><skipped/></testcase>', "flaky"),
        ('<testcase name="a"><properties><property name="failed_attempt"/></properties></testcase>', "flaky"),
        ('<testcase name="a"><rerunError/></testcase>', "failed"),
        ('<testcase name="a" time="nan"/><testcase name="a" time="1,5"/>', "passed"),
    ],
)
def test_other_runners_xml(tmp_path, case, status):
    (tmp_path / "a.xml").write_text(f"<testsuite>{case}</testsuite>")
    assert [(each.status, each.seconds) for each in load(tmp_path / "a.xml").results] == [(status, 0)]


def read(tmp_path, text):
    (tmp_path / "a.xml").write_text(text)
    return load(tmp_path / "a.xml").results


@pytest.mark.parametrize(
    ("xml", "name", "message"),
    [
        ('<testsuite name="s"><error message="boom"/>%s</testsuite>', "s (outside any case)", "boom"),
        ("<testsuites><failure>boom</failure><testsuite>%s</testsuite></testsuites>", "(outside any case)", "boom"),
        ('<testsuite>%s<testcase name=""><failure>boom</failure></testcase></testsuite>', "(outside any case)", "boom"),
        ('\n<testsuite xmlns="urn:x">%s<testcase name="b"><error>boom</error></testcase></testsuite>', "b", "boom"),
        (
            '<testsuites errors="1"><testsuite name="s" errors="1" failures="0">%s</testsuite></testsuites>',
            "s (outside any case)",
            'the XML has errors="1", but blames no case',
        ),
    ],
)
def test_a_failure_counts_wherever_it_stands(tmp_path, xml, name, message):
    results = read(tmp_path, xml % '<testcase name="a"/>')
    assert [(each.case.name, each.status, each.message) for each in results] == [
        ("a", "passed", ""),
        (name, "failed", message),
    ]


def test_every_text_of_a_case_is_kept(tmp_path):
    (result,) = read(
        tmp_path,
        """<testsuite><testcase name="a">
          <properties><property name="n" value="1"/><property name="n">2</property><property name="dtype" value="i"/>
          </properties>
          <failure message="one">ONE</failure><error message="two"/>
          <rerunFailure message="one">
            <stackTrace>THREE</stackTrace>
          </rerunFailure>
        </testcase></testsuite>""",
    )
    assert (result.status, result.message, result.details.split()) == ("failed", "one; two", ["ONE", "two", "THREE"])
    assert result.properties == (("n", "1"), ("n", "2"))


def test_a_case_that_ran_twice_is_not_flaky(tmp_path):
    (result,) = read(tmp_path, '<testsuite tests="2"><testcase name="a"/><testcase name="a"/></testsuite>')
    assert result.status == "passed"


def test_retries_and_teardowns_under_plain_pytest(tmp_path):
    (tmp_path / "a_test.py").write_text(
        """
import pytest

pytestmark, tries = pytest.mark.flaky(reruns=1), []

@pytest.fixture
def broken():
    yield
    raise RuntimeError("TEARDOWN")

def test_passes(): ...

def test_flaky():
    tries.append(1)
    assert len(tries) > 1

def test_fails(broken):
    raise RuntimeError("BODY")
"""
    )
    words = [sys.executable, "-m", "pytest", "-p", "pytest_rerunfailures", "--junitxml=a.xml"]
    subprocess.run(words, cwd=tmp_path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, capture_output=True)
    passes, flaky, fails = load(tmp_path / "a.xml").results
    assert (passes.status, flaky.status, fails.status) == ("passed", "flaky", "failed")
    assert fails.message == 'RuntimeError: BODY; failed on teardown with "RuntimeError: TEARDOWN"'
    assert all(f"RuntimeError: {each}" in fails.details for each in ("BODY", "TEARDOWN"))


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
