import types

import pytest

from devtest import UsageError
from devtest.runner.planning import styles


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import pytest", True),
        ("def test_a(): ...", True),
        ("def test_a(): ...\nif __name__ == '__main__':\n  test_a()", True),
        ("if True:\n  try:\n    def test_a(): ...\n  finally: ...", True),
        ("from shared import test_a", True),
        ("class TestA:\n  def test_a(self): ...", True),
        ("class TestA:\n  def test_a(self): ...\nclass TestB(TestA, TestCase): ...", False),
        ("def test_data(): ...\nclass TestB(TestCase):\n  def test_a(self): test_data()", False),
        ("class TestB(TestCase):\n  def test_a(self): ...", False),
    ],
)
def test_style(tmp_path, source, expected):
    (tmp_path / "a.py").write_text(source)
    assert styles.is_pytest_style(str(tmp_path / "a.py")) is expected


@pytest.mark.parametrize(
    "value", [lambda: None, type("TestMade", (dict,), {"test_a": lambda self: None, "__module__": "a"})]
)
def test_a_test_that_the_source_does_not_show_is_refused(tmp_path, value):
    (tmp_path / "a.py").write_text("from shared import *")
    module = types.ModuleType("a")
    module.__file__, module.test_made = str(tmp_path / "a.py"), value
    with pytest.raises(UsageError, match="nothing would run test_made"):
        styles.require_no_pytest_tests(module)
