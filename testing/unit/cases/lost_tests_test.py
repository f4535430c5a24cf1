import importlib.util
import sys
import textwrap

import pytest

from devtest.cases import lost_tests, source

HEADER = "import unittest; from devtest import *; from absl.testing import parameterized\n"


@pytest.fixture
def lost(tmp_path, monkeypatch, no_gpu):
    def find(text, under_pytest, name="a"):
        (tmp_path / "a.py").write_text(HEADER + textwrap.dedent(text).lstrip("\n"))
        spec = importlib.util.spec_from_file_location(name, tmp_path / "a.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        found = lost_tests.find(module, (lambda name: name.startswith("Test")) if under_pytest else None)
        return [case.test.mistake for case in found]

    return find


LOST = {
    "a.py:3: nothing would run TestA.test_a: the test_a on line 4": """
        class TestA(TestCase):
            def test_a(self): ...
            def test_a(self): ...
    """,
    "a.py:4: nothing would run TestA.test_a: the test_a on line 6": """
        class TestA(TestCase):
            if True:
                def test_a(self): ...
            @slowTest
            def test_a(self): ...
    """,
    "a.py:2: nothing would run TestA: the TestA on line 5": """
        class TestA(TestCase):
            def test_a(self, device): ...
        instantiate_device_type_tests(TestA, globals())
        class TestA(TestCase):
            def test_b(self, device): ...
        instantiate_device_type_tests(TestA, globals())
    """,
    "a.py:2: nothing would run TestConvCUDA: instantiate_device_type_tests makes a class of that name": """
        class TestConvCUDA(TestCase):
            def test_a(self): ...
        class TestConv(TestCase):
            def test_a(self, device): ...
        instantiate_device_type_tests(TestConv, globals())
    """,
    "run TestA.test_a: a decorator has replaced it with None": """
        class TestA(TestCase):
            @(lambda test: None)
            def test_a(self): ...
            def test_a_more(self): ...
    """,
    "run TestA: a decorator has replaced it with a function": """
        @(lambda cls: lambda: cls())
        class TestA(TestCase):
            def test_a(self): ...
    """,
    "run TestA.TestInner: it is nested in TestA": """
        class TestA(TestCase):
            class TestInner(TestCase):
                def test_b(self): ...
    """,
    "run TestA: instantiate_device_type_tests got another scope": """
        class TestA(TestCase):
            def test_a(self, device): ...
        instantiate_device_type_tests(TestA, {})
    """,
    "run TestA.test_a.test_b: it is indented inside test_a": """
        class TestA(TestCase):
            def test_a(self):
                def test_b(self): ...
    """,
    "run TestA: it is inside `if __name__": """
        if __name__ == "__main__":
            class TestA(TestCase):
                def test_a(self): ...
    """,
    "run ConvTests: it is no TestCase": """
        class ConvTests:
            def test_a(self): ...
    """,
    "run TestLoop: it is in a loop": """
        for n in (1, 2):
            class TestLoop(TestCase):
                def test_a(self): n
    """,
    "run TestResult: the import on line 4": """
        class TestResult(TestCase):
            def test_a(self): ...
        from unittest import TestResult
    """,
    "run TestA.test_a.test_c: it is indented": """
        class TestA(TestCase):
            def test_a(self):
                with self.subTest():
                    def test_c(self): ...
    """,
    "run TestChild: ": """
        class Base:
            __test__ = False
            def test_a(self): ...
        class TestChild(Base): ...
    """,
    "run TestImpl: ": """
        import abc
        class Base(abc.ABC):
            @abc.abstractmethod
            def make(self): ...
        class TestImpl(Base):
            def test_a(self): ...
    """,
    "run TestA: ": """
        class TestA:
            def __init__(self): super(TestA, self).__init__()
            def test_a(self): ...
    """,
}


@pytest.mark.parametrize("under_pytest", [False, True])
@pytest.mark.parametrize("message", LOST)
def test_a_test_that_would_not_run_is_named_with_its_line_and_the_cause(lost, message, under_pytest):
    (found,) = lost(LOST[message], under_pytest)
    assert message in found


@pytest.mark.parametrize(
    "text",
    [
        "def test_data(): ...\nclass TestB(TestCase):\n  def test_b(self):\n    test_data = 1\n    return test_data",
        "class TestA:\n  def test_a(self): TestA",
        "def test_a(): ...\nLISTED = [test_a]",
        "class TestA(TestCase):\n  def teardown_method(self): ...",
        "globals()['test_' + 'made'] = lambda: None",
        "TestMade = type('TestMade', (), {'test_a': lambda self: None})",
    ],
)
def test_what_only_pytest_runs_is_lost_to_the_others(lost, text):
    assert "only pytest" in lost(text, under_pytest=False)[0]
    assert lost(text, under_pytest=True) == []


def test_a_base_from_another_file_is_read_too(lost, tmp_path, monkeypatch):
    (tmp_path / "shared_tests.py").write_text("class Mixin:\n  def test_a(self): ...\n  def test_a(self): ...")
    monkeypatch.syspath_prepend(tmp_path)
    (found,) = lost("from shared_tests import Mixin\nclass TestA(Mixin, TestCase): ...", False)
    assert found.startswith("shared_tests.py:2: nothing would run Mixin.test_a")


def test_a_script_loses_what_comes_after_its_run(lost):
    text = "def run_tests(): ...\nrun_tests()\nclass TestA(TestCase):\n  def test_a(self): ..."
    assert "after the run has started, on line 3" in lost(text, False, name="__main__")[0]
    assert lost(text, False) == []


@pytest.mark.parametrize("under_pytest", [False, True])
def test_what_only_looks_like_a_lost_test_is_left_alone(lost, under_pytest):
    text = """
        def test_data(size): ...
        class TestModel:
            def __init__(self): ...
            def test_step(self): ...
        class Trainer:
            def test(self): ...
        class Hidden:
            class Base(TestCase):
                def test_inherited(self): ...
        class CommonTests:
            def test_mixed_in(self, device): ...
        class Removed(TestCase):
            def test_of_subclass(self): ...
        class TestOff:
            __test__ = False
            def test_a(self): ...
        class TestA(Hidden.Base, Removed):
            if True:
                def test_either(self): ...
            else:
                def test_either(self): ...
            def test_default(self): ...
            if False:
                def test_default(self): ...
            def test_kept(self): ...
            test_old = test_kept
            def test_kept(self): ...
            @property
            def test_input(self): ...
            @parameterized.parameters(1, 2)
            def test_absl(self, n): ...
            def test_helpers(self):
                def test_inner(self): ...
                test_inner(test_data(TestModel()))
        class TestA(TestA):
            def test_more(self): ...
        del Removed
        class TestG(CommonTests, TestCase): ...
        instantiate_device_type_tests(TestG, globals(), only_for="cpu")
        class TestGCUDA(TestCase):
            def test_a(self): ...
        @instantiate_parametrized_tests
        class TestP(TestCase):
            @parametrize("n", [1])
            def test_a(self, n): ...
    """
    assert lost(text, under_pytest) == []


def test_a_generated_name_may_not_hide_a_written_one(lost):
    text = """
        @instantiate_parametrized_tests
        class TestA(TestCase):
            def test_a_n_1(self): ...
            @parametrize("n", [1])
            def test_a(self, n): ...
    """
    with pytest.raises(ValueError, match=r"TestA\.test_a has a case named test_a_n_1, which would hide"):
        lost(text, False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("import os, pytest", True),
        ("def test_a(): ...", True),
        ("def test_a(): ...\ntest_a.slow = True", True),
        ("def test_a(): ...\nif __name__ == '__main__':\n  test_a()", True),
        ("if True:\n  try:\n    def test_a(): ...\n  finally: ...", True),
        ("from shared import test_a", True),
        ("class TestA:\n  def test_a(self): ...", True),
        ("class TestA(TestCase):\n  def setup_method(self): ...", True),
        ("def test_a(): ...\nclass TestB(TestCase):\n  def test_b(self, test_a): test_a()", True),
        ("class TestA:\n  def test_a(self): ...\nclass TestB(TestA, TestCase): ...", False),
        ("def test_data(): ...\nclass TestB(TestCase):\n  def test_a(self): test_data()", False),
        ("class TestB(TestCase):\n  def test_a(self): ...", False),
    ],
)
def test_style(tmp_path, text, expected):
    (tmp_path / "a.py").write_text(text)
    assert source.of(str(tmp_path / "a.py")).is_pytest_style is expected
