"""--test_repeat, --test_last_failed and the debuggers."""

import re

from testing.e2e.processes import kinds

SOMETIMES = """
    class TestA(TestCase):
        def test_always(self): ...
        def test_sometimes(self): assert torch.rand(()) > 0.3
"""


def test_repeat_names_the_failing_seeds_and_last_failed_reruns_one(module, run_file, run_pytest):
    module(SOMETIMES)
    result, found = run_file("--test_repeat=12")
    seeds = re.search(r"TestA.test_sometimes failed with \d+ of 12 seeds: (.*)", result.stdout)[1].split(", ")
    failed = [f"test_sometimes[seed={seed}]" for seed in seeds]
    assert len(found) == 24 and [name for name, text in found.items() if text != "passed"] == failed
    assert len(failed) < 12 and f"DEVTEST_SEED={seeds[-1]} python a_test.py TestA.test_sometimes" in result.stdout
    assert kinds(run_pytest("--test_repeat=12")[1]) == kinds(found)
    assert kinds(run_pytest("--test_last_failed")[1]) == dict.fromkeys(failed, "failure")

    assert list(kinds(run_file("--test_last_failed")[1]).values()) == ["failure"]
    module(SOMETIMES.replace("0.3", "0"))
    assert list(run_file("--test_last_failed")[1].values()) == ["passed"]
    result, found = run_file("--test_last_failed")
    assert len(found) == 2 and "none of these cases failed last time" in result.stdout


def test_the_debugger_stops_in_the_test_and_not_in_an_assertion(module, python):
    module("""
        class TestA(TestCase):
            def test_a(self):
                answer = 41
                self.assertEqual(torch.ones(2), torch.zeros(2))
    """)
    under_pytest = ("-m", "pytest", "-pdevtest.runner.pytest_plugin")
    for start in (["a_test.py"], under_pytest):
        result = python(*start, "--pdb_post_mortem", input="p 'is', answer + 1\nq\n")
        assert result.returncode != 0 and "('is', 42)" in result.stdout, result.stdout
        assert "devtest/compare" not in result.stdout
