import pytest
import torch

import devtest
from devtest import UsageError, dtypes
from devtest.cases import selection


def template():
    class TestT(devtest.TestCase):
        @dtypes(torch.half, torch.bfloat16, torch.float, torch.long)
        def test_a(self, device, dtype): ...

        def test_b(self, device): ...

    return TestT


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("half", "float16"),
        ("FP16 torch.float", "float16 float32"),
        ("Float32 bf16", "bfloat16 float32"),
        ("floating -bfloat16", "float16 float32"),
        ("-floating", "int64"),
        ("long", "int64"),
        ("complex", ""),
    ],
)
def test_the_dtype_flag_narrows_only_cases_with_a_dtype(run, use_settings, words, expected):
    use_settings(dtypes=tuple(words.split()))
    assert list(run(template())) == [*(f"test_a_cpu_{name}" for name in expected.split()), "test_b_cpu"]


@pytest.mark.parametrize(("word", "hint"), [("flaot32", "float32"), ("-hlaf", "half"), ("bflot16", "bfloat16")])
def test_a_misspelt_dtype_suggests_the_right_one(use_settings, word, hint):
    with pytest.raises(UsageError, match=f"Did you mean '{hint}'"):
        selection.of(use_settings(dtypes=(word,)))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", "cpu cuda"),
        ("CUDA", "cuda"),
        ("gpu", "cuda"),
        ("-cuda -xla", "cpu"),
        ("meta", "meta"),
        ("cpu lazy", "cpu lazy"),
    ],
)
def test_the_device_flag(run, use_settings, pretend_gpu, words, expected):
    pretend_gpu()
    use_settings(devices=tuple(words.split()), dtypes=("bool",))
    assert list(run(template())) == [f"test_b_{device}" for device in expected.split()]


def test_a_device_that_was_asked_for_must_be_there(run, use_settings):
    use_settings(devices=("cuda",))
    with pytest.raises(UsageError, match="cuda was asked for, but this machine cannot use it: there is none"):
        run(template())


@pytest.mark.parametrize(
    ("words", "selected"),
    [
        ("test_ab", True),
        ("T.test_a", True),
        ("=T.test_a", False),
        ("=T::test_ab", True),
        ("=T", True),
        ("TCPU.*_cpu", True),
        ("test_[a]", False),
        ("other test_ab", True),
        ("test_ab -cpu", False),
    ],
)
def test_filters(use_settings, words, selected):
    chosen = selection.of(use_settings(filters=tuple(words.split())))
    assert chosen.allows_names(["m.TCPU.test_ab_cpu", "m.T.test_ab"]) is selected
