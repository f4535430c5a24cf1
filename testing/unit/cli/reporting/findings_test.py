import pytest

from devtest.cli.reporting import findings
from devtest.cli.reporting.results import Case, Machine, Result, Status, Target, TargetStatus


def result(test, status="passed", device="cpu", dtype="float32", message="", file="a.py"):
    case = Case(file, test, f"{test}_{device}_{dtype}", device, dtype)
    return Result(case, Status(status), target=f"//:a_{device}", message=message)


def machine(*results, cuda=None, **fields):
    targets = (Target("//:a_cuda", TargetStatus(cuda)),) if cuda else ()
    return Machine("m", results, targets, **{"started": "then"} | fields)


def names(missing):
    return [each.name for each in missing]


def exit_code(*machines, fail_on=(), **options):
    return findings.judge(findings.find(machines, **options), fail_on).exit_code


def test_a_test_ran_if_one_variant_ran_on_one_machine():
    laptop = machine(
        result("a", "skipped"), result("b", "skipped", message="slow"), result("c", "not run", message="x")
    )
    server = machine(
        result("a", device="cuda"),
        result("a", "skipped", "cuda", "float16"),
        result("b", "skipped", "cuda", message="requires magma"),
        result("b", file="other.py"),
    )
    assert names(findings.find([laptop]).tests_nowhere) == ["a", "b", "c"]
    found = findings.find([laptop, server])
    assert [(each.name, each.reason) for each in found.tests_nowhere] == [
        ("b", "slow; requires magma"),
        ("c", "not run: x"),
    ]
    assert [(each.name, each.device) for each in found.gaps] == [("a", "cpu")]


def test_a_device_that_a_test_is_not_for_is_no_gap():
    elsewhere = result("a", "skipped", message="runs only on cuda")
    assert names(findings.find([machine(elsewhere)]).tests_nowhere) == ["a"]
    assert findings.find([machine(elsewhere, result("a", device="cuda"))]).gaps == []


@pytest.mark.parametrize("status", ["SKIPPED", "filtered out", "passed"])
def test_a_target_ran_if_one_of_its_cases_ran_on_one_machine(status):
    laptop, server = machine(result("a"), cuda=status), machine(result("a", device="cuda"), cuda="passed")
    assert names(findings.find([laptop]).targets_nowhere) == ["//:a_cuda"]
    assert findings.find([laptop, server]).targets_nowhere == []


def test_a_pass_on_one_machine_hides_no_failure_on_another():
    assert exit_code(machine(result("a")), machine(result("a", "failed"))) == 1


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (machine(result("a"), result("b", "expected failure")), 0),
        (machine(result("a"), result("b", "not run")), 1),
        (machine(result("a"), cuda="failed to build"), 1),
        (machine(result("a"), cuda="not run"), 1),
        (machine(result("a"), problems=("cut off",)), 1),
        (machine(result("a", "skipped"), cuda="SKIPPED"), 5),
        (machine(), 5),
    ],
)
def test_exit_code(given, expected):
    assert exit_code(given) == expected


@pytest.mark.parametrize(
    ("condition", "given"),
    [
        ("nowhere", machine(result("a"), result("b", "skipped"))),
        ("nowhere", machine(result("a"), cuda="SKIPPED")),
        ("gaps", machine(result("a"), result("a", "skipped", "cuda"))),
        ("lost", machine(result("b"))),
        ("flaky", machine(result("a", "flaky"))),
        ("warnings", machine(result("a"), warnings=("old driver",))),
        ("unknown-freshness", machine(result("a"), started=None)),
    ],
)
def test_each_condition_fails_only_when_asked_for(condition, given):
    old = [machine(result("a"))]
    assert exit_code(given, old=old, fail_on=[condition]) == 1
    assert exit_code(given, old=old, fail_on=findings.CONDITIONS.keys() - {condition}) == 0


@pytest.mark.parametrize(("pattern", "expected"), [("b[1]", 0), ("a.py", 0), ("a.py::b*", 0), ("b", 1), ("x.py::*", 1)])
def test_allowed_tests(pattern, expected):
    given = machine(result("a"), result("b[1]", "skipped"), cuda="SKIPPED")
    assert exit_code(given, fail_on=["nowhere"], allowed=[pattern, "//*_cuda"]) == expected


def test_against():
    fixed = Result(Case("a.py", "A.tearDownClass", "A.tearDownClass"), Status.FAILED)
    unchanged = [result("kept"), result("idle", "skipped")]
    on_gpu = [result("kept", device="cuda"), result("idle", "skipped", "cuda")]
    old = machine(*unchanged, *on_gpu, fixed, result("skips"), result("gone", "failed"), result("kept", dtype="int8"))
    new = machine(*unchanged, result("skips", "skipped", message="why"), result("fresh"), cuda="SKIPPED")
    comparison = findings.find([new], [old]).comparison
    assert names(comparison.vanished) == ["gone_cpu_float32", "kept_cpu_int8"]
    assert [(each.name, each.reason) for each in comparison.now_skipped] == [
        ("kept_cuda_float32", "//:a_cuda: SKIPPED"),
        ("skips_cpu_float32", "why"),
    ]
    assert comparison.new_cases == 1


def test_against_knows_a_case_by_the_name_that_pytest_gave_it():
    old = [Result(Case("", "ops.a_test.f", f"ops.a_test.f[{n}]"), Status.PASSED) for n in (1, 2)]
    new = Result(Case("ops/a_test.py", "f", "f[1]", "cpu"), Status.PASSED)
    comparison = findings.find([machine(new)], [machine(*old)]).comparison
    assert (names(comparison.vanished), comparison.new_cases) == (["ops.a_test.f[2]"], 0)


def test_against_counts_a_case_that_ran_on_any_machine():
    both = [machine(result("a")), machine(result("a", "skipped"))]
    assert findings.find(both, both[::-1]).comparison.now_skipped == []
    assert len(findings.find(both[1:], both).comparison.now_skipped) == 1


def test_unreadable_older_results_fail():
    assert exit_code(machine(result("a")), old=[machine(problems=("cut off",))]) == 1


def test_numbers_in_names_are_sorted_by_value():
    skipped = [result(name, "skipped") for name in ("n_10", "n_2", "m_11")]
    assert names(findings.find([machine(*skipped)]).tests_nowhere) == ["m_11", "n_2", "n_10"]
