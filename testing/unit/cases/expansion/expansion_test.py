import functools
import itertools
import unittest
from unittest import mock

import hypothesis
import pytest
import torch
from absl.testing import parameterized
from hypothesis import strategies

import devtest
from devtest import (
    UsageError,
    dtypes,
    dtypesIfCUDA,
    instantiate_device_type_tests,
    instantiate_parametrized_tests,
    onlyCUDA,
    parametrize,
    subtest,
)
from devtest.cases.expansion import combinations as expansion


def test_names_are_pytorchs_and_each_case_gets_its_arguments(run, pretend_gpu):
    pretend_gpu()
    calls = []

    class TestNames(devtest.TestCase):
        @dtypesIfCUDA(torch.half)
        @dtypes(torch.float)
        @parametrize("x", [1.5, subtest(2, name="two")])
        @parametrize("shape, flag", [((1, 2), True)])
        def test_a(self, device, dtype, x, shape, flag):
            calls.append((type(self).__name__, self.device_type, dtype, x, shape, flag))

        @dtypes((torch.int, torch.bool))
        def test_pair(self, dtypes):
            assert dtypes == (torch.int, torch.bool)

        @parametrize("dtype", [torch.int8], name_fn=lambda _: "small")
        def test_own(self, device, dtype):
            assert (device, dtype) == ("cpu", torch.int8)

    names = [
        "a_x_1_5_shape0_flag_True_{}_{}",
        "a_two_shape0_flag_True_{}_{}",
        "pair_{}_int32_bool",
        "own_small_{}_int8",
    ]
    variants = [("cpu", "float32"), ("cuda", "float16")]
    assert run(TestNames) == {f"test_{name}".format(*variant): "passed" for name in names for variant in variants}
    assert ("TestNamesCPU", "cpu", torch.float, 1.5, (1, 2), True) in calls
    assert ("TestNamesCUDA", "cuda", torch.half, 2, (1, 2), True) in calls


DECORATORS = [dtypes(torch.half), parameterized.parameters(3, 4), parametrize("k", [7]), devtest.onlyCPU]


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))), ids=str)
@pytest.mark.parametrize(
    "bases", [(devtest.TestCase,), (devtest.TestCase, parameterized.TestCase)], ids=["ours", "absl"]
)
def test_decorators_in_any_order_give_the_same_cases(run, order, bases):
    calls = []

    def test_a(self, device, n, dtype, k):
        calls.append((device, n, dtype, k))

    for index in order:
        test_a = DECORATORS[index](test_a)
    template = type(bases[-1])("TestOrder", bases, {"test_a": test_a})
    assert run(template) == {"test_a0_k_7_cpu_float16": "passed", "test_a1_k_7_cpu_float16": "passed"}
    assert calls == [("cpu", 3, torch.half, 7), ("cpu", 4, torch.half, 7)]


def test_absls_named_parameters(run):
    class TestNamed(devtest.TestCase):
        @parameterized.named_parameters(("tuple", 1, 2), {"testcase_name": "dict", "a": 1, "b": 2})
        def test_sum(self, a, b, device):
            assert (a, b, device) == (1, 2, "cpu")

    assert run(TestNamed) == {"test_sum_tuple_cpu": "passed", "test_sum_dict_cpu": "passed"}


def test_inherited_tests_are_expanded_and_their_base_does_not_run(run):
    calls = []

    class Mixin:
        @dtypes(torch.half)
        def test_mixed(self, device, dtype):
            calls.append(dtype)

    class Base(devtest.TestCase):
        def test_base(self, device):
            calls.append(device)

    class TestChild(Mixin, Base):
        def test_base(self, device):
            super().test_base(device)

        def test_calls_another(self, device):
            self.test_mixed(device, torch.int)

    assert run(TestChild, Base) == dict.fromkeys(
        ["test_mixed_cpu_float16", "test_base_cpu", "test_calls_another_cpu"], "passed"
    )
    assert calls == ["cpu", torch.int, torch.half]


def test_a_sibling_that_was_not_instantiated_is_not_hidden_with_its_base(run):
    class Base(devtest.TestCase):
        def test_a(self, device): ...

    class TestDone(Base): ...

    class TestForgotten(Base): ...

    found = run(TestDone, Base, TestForgotten)
    assert found["test_a_cpu"] == "passed"
    assert "add `instantiate_device_type_tests(TestForgotten, globals())`" in found["test_a"]


@pytest.mark.parametrize("base", [object, unittest.TestCase])
def test_a_template_need_not_be_devtests(run, base):
    class TestOther(base):
        @mock.patch("os.getcwd")
        def test_a(self, getcwd, device):
            self.assertEqual(torch.ones(2, device=device), [1, 1])

    assert run(TestOther) == {"test_a_cpu": "passed"}


def test_decorators_on_a_class_apply_to_its_cases(run):
    @onlyCUDA
    @dtypes(torch.half)
    class TestMarked(devtest.TestCase):
        def test_a(self, device, dtype): ...

        def test_b(self, device): ...

    @unittest.skip("not today")
    class TestSkipped(devtest.TestCase):
        def test_a(self, device): ...

    assert run(TestMarked) == dict.fromkeys(["test_a_cpu_float16", "test_b_cpu"], "skipped: runs only on cuda")
    assert run(TestSkipped) == {"test_a_cpu": "skipped: not today"}


def test_a_subtests_decorators_reach_only_its_case(run):
    class TestSub(devtest.TestCase):
        @parametrize("n", [subtest(0, decorators=[unittest.expectedFailure]), 1, subtest(2, decorators=[onlyCUDA])])
        def test_a(self, device, n):
            assert n

    assert [text.partition(":")[0] for text in run(TestSub).values()] == ["expected", "passed", "skipped"]


def test_sets_give_the_same_names_in_any_order(run):
    class TestSets(devtest.TestCase):
        @dtypes({torch.int, torch.half})
        @parametrize("pair", {(2, "b"), (1, "a")})
        def test_a(self, device, dtype, pair):
            assert self._testMethodName.startswith(f"test_a_pair{pair[0] - 1}_cpu")

    assert list(run(TestSets).values()) == ["passed"] * 4


def test_parameters_without_devices(run_plain):
    @devtest.slowTest
    @instantiate_parametrized_tests
    class TestSlow(devtest.TestCase):
        @parametrize("n", [1])
        def test_slow(self, n): ...

    @instantiate_parametrized_tests
    class TestPlain(devtest.TestCase):
        @parametrize("n", [1, 2])
        def test_a(self, n):
            assert n == 1

    class TestChild(TestPlain): ...

    found = run_plain(TestSlow, TestChild)
    assert {name: text.partition(":")[0] for name, text in found.items()} == {
        "test_slow_n_1": "skipped",
        "test_a_n_1": "passed",
        "test_a_n_2": "failed",
    }


def test_mistakes_fail_their_own_cases(run, run_plain, pretend_gpu):
    class TestMistakes(devtest.TestCase):
        def test_yields(self, device):
            yield

        async def test_async(self, device): ...

        @dtypesIfCUDA()
        @dtypes(torch.half)
        def test_none(self, device, dtype): ...

    class TestForgotten(devtest.TestCase):
        @parametrize("n", [1])
        def test_a(self, n=0): ...

    pretend_gpu()
    found = run(TestMistakes)
    assert "its body never runs" in found["test_yields_cpu"]
    assert "its body never runs" in found["test_async_cpu"]
    assert "lists no dtype for cuda" in found["test_none_cuda"]
    assert found["test_none_cpu_float16"] == "passed"
    assert "instantiate_parametrized_tests(TestForgotten)" in run_plain(TestForgotten)["test_a"]


@pytest.mark.parametrize(
    ("empty", "error"), [(dtypes(), "lists no dtype for cpu"), (parametrize("dtype", []), "has no values for 'dtype'")]
)
def test_an_empty_list_fails_its_test_unless_that_is_skipped(run, empty, error):
    class TestEmpty(devtest.TestCase):
        @empty
        def test_a(self, device, dtype): ...

        @empty
        @onlyCUDA
        def test_b(self, device, dtype): ...

    found = run(TestEmpty)
    assert found["test_a_cpu"].startswith("failed") and f"TestEmpty.test_a {error}" in found["test_a_cpu"]
    assert found["test_b_cpu"] == "skipped: runs only on cuda"


@pytest.mark.parametrize(
    ("decorators", "options", "error"),
    [
        (list, {"only_for": "cdua"}, "unknown device 'cdua'. Did you mean 'cuda'"),
        (list, {"only_for": "cpu", "except_for": ["CPU"]}, "in both"),
        (lambda: [dtypes("half")], {}, "takes torch dtypes"),
        (lambda: [dtypes(devtest.floating_types())], {}, "unpack it"),
        (lambda: [dtypesIfCUDA(torch.half)], {}, "add @dtypes"),
        (lambda: [dtypes(torch.half), dtypes(torch.int)], {}, "two dtype lists"),
        (lambda: [parametrize("n", [1, 1])], {}, "two cases of TestBad.test_a are named test_a_n_1_cpu"),
        (lambda: [parametrize("n, m", [(1, 2, 3)])], {}, "names 2 arguments"),
        (lambda: [parametrize("n", [1]), parametrize("n", [2])], {}, "n from two decorators"),
        (
            lambda: [parametrize(name, range(1000)) for name in "abc"],
            {},
            "TestBad.test_a expands to 1000 x 1000 x 1000",
        ),
        (lambda: [devtest.onlyOn("cdua")], {}, "unknown device"),
        (lambda: [devtest.requires("magam")], {}, "Did you mean 'magma'"),
        (lambda: [devtest.precisionOverride({"half": 1})], {}, "a dict such as"),
    ],
)
def test_misuse_says_what_to_change(decorators, options, error):
    def test_a(self, device, dtype=None, **others): ...

    with pytest.raises(UsageError, match=error):
        for decorator in decorators():
            test_a = decorator(test_a)
        instantiate_device_type_tests(type("TestBad", (devtest.TestCase,), {"test_a": test_a}), {}, **options)


def test_a_parametrizer_of_pytorchs_is_held_to_the_limit_too(monkeypatch):
    monkeypatch.setattr(expansion, "MAX_CASES", 100)

    class TestEndless(devtest.TestCase):
        def test_a(self, device, n): ...

        test_a.parametrize_fn = lambda test, *_: ((test, str(n), {"n": n}, lambda _: ()) for n in itertools.count())

    with pytest.raises(UsageError, match=r"TestEndless.test_a expands to 101\+ cases, over the limit of 100"):
        instantiate_device_type_tests(TestEndless, {})


def test_decorators_above_absls_reach_each_of_its_cases(run):
    calls = []

    def noting(test):
        @functools.wraps(test)
        def wrapper(*args, **kwargs):
            calls.append(kwargs["n"])
            return test(*args, **kwargs)

        return wrapper

    class TestOrder(devtest.TestCase):
        @unittest.expectedFailure
        @parameterized.parameters(1, 2)
        def test_fails(self, device, n):
            self.fail()

        @unittest.skip("outer")
        @parameterized.parameters(1, 2)
        def test_skips(self, device, n):
            self.fail()

        @devtest.onlyCPU
        @noting
        @parameterized.parameters(1, 2)
        def test_wrapped(self, device, n): ...

    kinds = [text.partition(":")[0] for text in run(TestOrder).values()]
    assert (kinds, calls) == (["expected"] * 2 + ["skipped"] * 2 + ["passed"] * 2, [1, 2])


def test_a_name_has_no_dot_that_unittest_would_split_at(run):
    class TestDot(devtest.TestCase):
        @parametrize("kind", [torch.bfloat16], name_fn=str)
        def test_a(self, device, kind): ...

    assert run(TestDot) == {"test_a_torch_bfloat16_cpu": "passed"}


def test_a_test_of_hypothesis_may_be_several_cases(run):
    class TestGiven(devtest.TestCase):
        @dtypes(torch.half, torch.float)
        @hypothesis.settings(max_examples=1, database=None)
        @hypothesis.given(n=strategies.just(1))
        def test_a(self, device, dtype, n): ...

    assert list(run(TestGiven).values()) == ["passed"] * 2
