"""Which target gets the cases of a suite that was not written for devtest."""

import sys
import textwrap
from collections import Counter

import pytest

from devtest.results import Result, Status
from devtest.runner.planning import discovery, loading, plan, targets
from devtest.settings import Target

BOTH = ("cpu", "cuda")
HEADER = """\
import unittest, torch
from absl.testing import parameterized
from devtest import TestCase, instantiate_device_type_tests, instantiate_parametrized_tests, onlyCPU, parametrize
class TestGeneric(TestCase):
    def test_generic(self, device): ...
instantiate_device_type_tests(TestGeneric, globals())
class TestOther(TestCase):
    def test_other(self):
        '''Not on CUDA.'''
"""


@pytest.fixture
def planned(tmp_path, monkeypatch, pretend_gpu, use_settings):
    pretend_gpu()
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "picker.py").write_text(
        "import torch\ndef pick(): return 'cuda' if torch.cuda.is_available() else 'cpu'"
    )
    (tmp_path / "library.py").write_text("from picker import pick\ndef run(): pick()")
    (tmp_path / "arithmetic.py").write_text("def add(): ...")

    def entries(text, device):
        (tmp_path / "suite.py").write_text(HEADER + textwrap.dedent(text))
        use_settings(target=Target(device, BOTH))
        try:
            mine = plan.make(discovery.find_cases([loading.import_file(str(tmp_path / "suite.py"))]), Counter()).mine
        finally:
            del sys.modules["suite"]
        return {each.id.name: each for each in mine if "generic" not in each.id.name}

    yield entries
    for name in ("picker", "library", "arithmetic"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "text",
    [
        "class T(TestCase):\n  @unittest.skipIf(not torch.cuda.is_available(), '')\n  def test_a(self): ...",
        "@unittest.skipUnless(torch.cuda.device_count(), '')\nclass T(unittest.TestCase):\n  def test_a(self): ...",
        "D = 'cuda' if torch.cuda.is_available() else 'cpu'\nclass T(TestCase):\n  def test_a(self): D",
        "def make(): torch.ones(1).cuda()\nclass T(TestCase):\n  def setUp(self): make()\n  def test_a(self): ...",
        "if torch.cuda.is_available() or True:\n  class T(TestCase):\n    def test_a(self): ...",
        "import library\nclass T(TestCase):\n  def test_a(self): library.run()",
        "class T(TestCase):\n  def test_a(self):\n    from picker import pick",
        "BUILT = False\nclass T(TestCase):\n  def test_a(self): BUILT or self.skipTest('not built')",
    ],
)
def test_a_plain_case_that_may_use_a_gpu_is_in_both_targets(planned, text):
    assert {name: each.id.device for name, each in planned(text, "cuda").items()} == {"test_a": "cuda"}
    assert {name: each.id.device for name, each in planned(text, "cpu").items()} == {
        "test_a": "cpu",
        "test_other": "cpu",
    }


def test_any_other_is_only_in_the_cpu_target(planned):
    text = """
        from arithmetic import add
        from picker import pick
        class T(TestCase):
            def test_a(self): add()
            def test_b(self): pick()
            @onlyCPU
            def test_c(self): pick()
    """
    assert list(planned(text, "cuda")) == ["test_b"]


def test_a_device_among_the_parameters_picks_the_target(planned):
    text = """
        @instantiate_parametrized_tests
        class T(TestCase):
            @parametrize("device", ["cpu", "cuda:0"])
            def test_a(self, device): ...
            @parameterized.parameters("cpu", "cuda")
            def test_b(self, dev): ...
    """
    assert list(planned(text, "cuda")) == ["test_a_device_cuda:0", "test_b1"]
    assert list(planned(text, "cpu")) == ["test_a_device_cpu", "test_b0", "test_other"]


def test_a_cpu_case_that_skips_without_a_gpu_also_goes_where_there_is_one(planned):
    text = """
        class T(TestCase):
            @onlyCPU
            @unittest.skipIf(not torch.cuda.is_available(), "pinned memory")
            def test_a(self, device): ...
        instantiate_device_type_tests(T, globals())
    """
    assert list(planned(text, "cuda")) == ["test_a_cuda", "test_a_cpu"][::-1]


def test_the_cpu_target_passes_over_a_lack_of_gpus_only_if_the_gpu_target_has_the_case(planned):
    found = planned(
        "class T(TestCase):\n  def test_a(self): x.cuda()\n  def test_b(self): torch.cuda.is_available()", "cpu"
    )

    def judged(name, status, message):
        return targets.judge_missing_gpu(Target("cpu", BOTH), found[name], Result(found[name].id, status, 0, message))

    assert judged("test_a", Status.ERROR, "No CUDA GPUs are available").status is Status.SKIPPED
    assert judged("test_b", Status.ERROR, "No CUDA GPUs are available").status is Status.ERROR
    assert judged("test_a", Status.FAILED, "CUDA is wrong").status is Status.FAILED
    for status, message in [(Status.ERROR, "No CUDA GPUs are available"), (Status.SKIPPED, "needs a GPU")]:
        assert "@devtest.onlyCUDA" in judged("test_other", status, message).message
        assert judged("test_other", status, message).status is Status.ERROR
