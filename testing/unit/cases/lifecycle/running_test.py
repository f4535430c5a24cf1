import contextlib
import random
import unittest

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import devtest
from devtest import dtypes, expectedFailureCPU, parametrize, tol
from devtest.cases.expansion.combinations import expand
from devtest.cases.lifecycle import torch_state
from devtest.hardware.cpu import CpuBackend


def draws(run, *names):
    drawn = {}

    def test(self, device):
        drawn[self._testMethodName] = (torch.rand(()).item(), random.random(), np.random.rand(), self.shared)

    def set_up(cls):
        cls.shared = torch.rand(()).item()

    torch.seed()
    run(type("TestSeeds", (devtest.TestCase,), {"setUpClass": classmethod(set_up), **dict.fromkeys(names, test)}))
    return drawn


def test_a_seed_follows_from_the_name_and_the_run_alone(run, use_settings):
    both = draws(run, "test_a", "test_b")
    assert draws(run, "test_b")["test_b_cpu"] == both["test_b_cpu"]
    assert all(a != b for a, b in zip(both["test_a_cpu"][:3], both["test_b_cpu"][:3], strict=True))
    use_settings(seed=2)
    assert all(a != b for a, b in zip(draws(run, "test_b")["test_b_cpu"], both["test_b_cpu"], strict=True))


def test_fixtures_run_for_the_right_device_without_super(run, pretend_gpu):
    gpu, calls = pretend_gpu(), []

    class TestFixtures(devtest.TestCase):
        @classmethod
        def setUpClass(cls):
            calls.append(f"class {cls.device_type}")

        def setUp(self):
            calls.append(f"case {self.device_type}, policies: {len(gpu.policies)}")

        def test_a(self, device):
            assert self.create_tempfile(content="text").read_text() == "text"

    assert run(TestFixtures) == {"test_a_cpu": "passed", "test_a_cuda": "passed"}
    assert calls == ["class cpu", "case cpu, policies: 0", "class cuda", "case cuda, policies: 1"]


def test_policies_follow_the_decorators(run, pretend_gpu):
    gpu = pretend_gpu()

    class TestPolicies(devtest.TestCase):
        def test_a(self): ...

        @devtest.skipCUDAIfNoMagma
        def test_b(self): ...

        @devtest.skipCUDAMemoryLeakCheckIf(False)
        @devtest.skipCUDAMemoryLeakCheckIf(1)
        @devtest.skipCUDANonDefaultStreamIf(True)
        def test_c(self): ...

    run(TestPolicies)
    assert [(each.side_stream, each.leak_check) for each in gpu.policies] == [
        (True, True),
        (False, True),
        (False, False),
    ]


@pytest.mark.parametrize("expected_failure", [expectedFailureCPU, unittest.expectedFailure])
def test_an_expected_failure_must_be_a_real_one(run, expected_failure):
    @expected_failure
    class TestExpected(devtest.TestCase):
        def test_fails(self, device):
            torch.ones(2) @ torch.ones(3)

        def test_misspelt(self, device):
            trch.ones(2)  # noqa: F821

        @parametrize("n", [1])
        def test_never_entered(self, device): ...

        def test_passes(self, device): ...

    assert [text.partition(":")[0] for text in run(TestExpected).values()] == ["expected", "failed", "failed", "failed"]


def test_a_mistake_is_not_expected_in_a_subtest_or_on_self(run):
    @devtest.expectedFailureCPU
    class TestExpected(devtest.TestCase):
        def test_real(self):
            with self.subTest():
                self.fail()

        def test_subtest(self):
            with self.subTest():
                misspelt  # noqa: B018, F821

        def test_typo(self):
            self.assertEqaul(1, 2)

    found = run(TestExpected)
    assert found["test_real_cpu"].startswith("expected")
    assert found["test_subtest_cpu"].startswith("failed") and "NameError" in found["test_subtest_cpu"]
    assert found["test_typo_cpu"].startswith("failed")


def test_a_body_that_never_starts_is_not_green(run_plain):
    def hiding(test):
        return lambda self: test(self)

    class TestNever(devtest.TestCase):
        @devtest.skipCUDAMemoryLeakCheckIf
        def test_bare(self): ...

        @hiding
        def test_yields(self):
            yield

        @hiding
        async def test_async(self): ...

    found = run_plain(TestNever)
    assert "needs arguments" in found["test_bare"]
    assert "generator that nothing runs" in found["test_yields"]
    assert "coroutine that nothing runs" in found["test_async"]


def test_decorators_keep_async_and_static_tests_running(run):
    calls = []

    class TestKinds(devtest.TestCase, unittest.IsolatedAsyncioTestCase):
        @parametrize("n", [devtest.subtest(1, decorators=[devtest.onlyCPU])])
        async def test_async(self, device, n):
            calls.append(n)

        @devtest.onlyCPU
        @staticmethod
        def test_static(device):
            calls.append(device)

    assert run(TestKinds) == {"test_async_n_1_cpu": "passed", "test_static_cpu": "passed"}
    assert calls == [1, "cpu"]


def test_sparse_invariants_are_checked_only_during_a_case(run):
    is_checked = torch.sparse.check_sparse_tensor_invariants.is_enabled

    class TestSparse(devtest.TestCase):
        def test_a(self, device):
            assert is_checked()

    with torch.sparse.check_sparse_tensor_invariants(False):
        assert run(TestSparse) == {"test_a_cpu": "passed"}
        assert not is_checked()


def test_a_deterministic_guard_can_be_entered_again():
    guard = devtest.DeterministicGuard(True, warn_only=True, fill_uninitialized_memory=False)
    before = torch_state.snapshot().values
    with guard:
        with guard:
            assert not torch.utils.deterministic.fill_uninitialized_memory
        assert torch.is_deterministic_algorithms_warn_only_enabled()
    assert torch_state.snapshot().values == before


def test_an_override_raises_the_default_and_an_explicit_tolerance_wins(run):
    one = torch.ones(1)

    class TestTolerance(devtest.TestCase):
        @devtest.precisionOverride({torch.float: 1.0})
        @dtypes(torch.float, torch.double)
        def test_precision(self, device, dtype):
            self.assertNotEqual(one, one + 0.5, atol=0, rtol=0)
            self.assertEqual(one, one + 0.5)

        @devtest.toleranceOverride({torch.float: tol(atol=0, rtol=0.1)})
        @dtypes(torch.float)
        def test_relative(self, device, dtype):
            self.assertEqual(one * 105, one * 100)
            self.assertNotEqual(one, one + 0.5)

    assert [text.partition(":")[0] for text in run(TestTolerance).values()] == ["passed", "failed", "passed"]


def test_the_nearest_override_counts(run):
    found = {}

    @devtest.precisionOverride({torch.float: 1, torch.double: 1})
    class Base(devtest.TestCase):
        rel_tol = 0.5

    @devtest.precisionOverride({torch.float: 2, torch.half: 2})
    class TestNearest(Base):
        @devtest.toleranceOverride({torch.half: tol(atol=3, rtol=0)})
        @dtypes(torch.half, torch.float, torch.double, torch.int)
        def test_a(self, device, dtype):
            found[dtype] = self.precision, self.rel_tol

    run(TestNearest)
    assert found == {torch.half: (3, 0), torch.float: (2, 0.5), torch.double: (1, 0.5), torch.int: (0, 0.5)}


def test_a_class_switches_policies_off_by_pytorchs_attributes():
    class TestOff(devtest.TestCase):
        _do_cuda_memory_leak_check = False

        def test_a(self, device): ...

    (case,) = expand(TestOff, "test_a", TestOff.test_a, "cuda")
    assert (case.test.marks.no_leak_check, case.test.marks.default_stream) == (True, False)


def test_a_class_may_use_any_private_name(run):
    class TestPrivate(devtest.TestCase):
        _case = _leave = _mishap = "mine"

        def test_a(self, device):
            assert self._case == self._leave == self._mishap == "mine"

    assert run(TestPrivate) == {"test_a_cpu": "passed"}


def test_rng_state_freezes_inside_a_transform_or_a_mode():
    def draw_twice(x):
        with devtest.freeze_rng_state():
            first = torch.rand(2)
        return x + first - torch.rand(2)

    assert torch.func.grad(lambda x: draw_twice(x).square().sum())(torch.zeros(2)).tolist() == [0, 0]
    with FakeTensorMode():
        assert draw_twice(torch.zeros(2)).shape == (2,)


def test_an_async_test_that_is_wrapped_later_is_not_green(run_plain):
    class TestWrapped(devtest.TestCase, unittest.IsolatedAsyncioTestCase):
        def __init__(self, name):
            super().__init__(name)
            self.test_a = lambda test=self.test_a: test()

        async def test_a(self): ...

    assert "coroutine that nothing runs" in run_plain(TestWrapped)["test_a"]


def test_a_hook_that_raises_the_cases_own_error_again_changes_nothing(run):
    class Reraising(contextlib.nullcontext):
        def __exit__(self, kind, error, traceback):
            if error:
                raise error

    @devtest.register_backend
    class Hooked(CpuBackend):
        def around_case(self, policy):
            return Reraising()

    class TestHooked(devtest.TestCase):
        @unittest.expectedFailure
        def test_fails(self, device):
            self.fail()

    assert run(TestHooked)["test_fails_cpu"].startswith("expected")


def test_a_device_that_fails_after_the_case_did_does_not_repeat_its_error(run):
    @devtest.register_backend
    class Sticky(CpuBackend):
        @contextlib.contextmanager
        def around_case(self, policy):
            try:
                yield
            finally:
                raise RuntimeError("sticky")

    class TestSticky(devtest.TestCase):
        def test_fails(self, device):
            raise KeyError

    found = run(TestSticky)["test_fails_cpu"]
    assert "RuntimeError: sticky" in found and "During handling" not in found
