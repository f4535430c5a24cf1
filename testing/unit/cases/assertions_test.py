import warnings

import numpy as np
import torch

import devtest


class TestAssertions(devtest.TestCase):
    def test_not_warn(self):
        self.assertNotWarn(lambda: None)
        with self.assertRaisesRegex(AssertionError, "it warned.*careful"):
            self.assertNotWarn(lambda: warnings.warn("careful", stacklevel=1))

    def test_nondeterministic_alert(self):
        def put():
            torch.zeros(2).put_(torch.tensor([0, 0]), torch.ones(2))

        self.check_nondeterministic_alert(put, "put_")
        self.check_nondeterministic_alert(torch.ones(1).sum, "sum", should_alert=False)
        self.assertRaises(AssertionError, self.check_nondeterministic_alert, put, "another")
        self.assertRaises(AssertionError, self.check_nondeterministic_alert, torch.ones(1).sum, "sum")
        self.assertRaises(RuntimeError, self.check_nondeterministic_alert, put, "put_", should_alert=False)

    def test_expected_inline(self):
        self.assertExpectedInline(torch.ones(1), "\x1b[1;31mtensor([1.])")
        self.assertRaises(AssertionError, self.assertExpectedInline, "a\n", "a")
        self.assertExpectedRaisesInline(KeyError, {}.pop, "'a'", "a")
        self.assertRaises(AssertionError, self.assertExpectedRaisesInline, KeyError, {}.pop, "'a'", "b")

    def test_object_in(self):
        one = torch.ones(2)
        self.assertObjectIn(one, [torch.zeros(2), one])
        self.assertRaises(AssertionError, self.assertObjectIn, one, [one.clone()])

    def test_type_string(self):
        self.assertEqualTypeString(torch.ones(2), torch.zeros(3))
        for other in (torch.ones(2).int(), torch.ones(2).to_sparse(), torch.ones(2, device="meta")):
            self.assertRaises(AssertionError, self.assertEqualTypeString, torch.ones(2), other)

    def test_safe_to_dense(self):
        self.assertEqual(self.safeToDense(torch.sparse_coo_tensor([[1, 1]], [2, 3], [2])), [0, 5])

    def test_class_attributes(self):
        self.assertNotEqual(torch.ones(1), torch.ones(1, dtype=torch.double))
        self.exact_dtype, self.precision = False, 0.5
        self.assertEqual(torch.ones(1), torch.full([1], 1.25, dtype=torch.double))

    def test_prec(self):
        self.assertEqual(torch.tensor(1000.0), 1000.25, prec=0.25)
        self.assertNotEqual(torch.tensor(1e6), 1e6 + 1, prec=0.25)

    def test_not_equal_fails_on_equal_values_and_on_misuse(self):
        self.assertRaisesRegex(AssertionError, "expected a difference", self.assertNotEqual, torch.ones(1), [1])
        self.assertRaises(ValueError, self.assertNotEqual, torch.ones(1), torch.zeros(1), atol=-1, rtol=0)

    def test_almost_equal(self):
        self.assertAlmostEqual(torch.ones(2), torch.ones(2) + 0.004, places=2)
        self.assertRaises(AssertionError, self.assertAlmostEqual, torch.ones(2), torch.ones(2) + 0.006, places=2)
        self.assertRaises(AssertionError, self.assertAlmostEqual, torch.ones(2), torch.zeros(2), delta=0.5)
        self.assertRaises(AssertionError, self.assertAlmostEqual, 1.0, 1.1)

    def test_compare_with_numpy(self):
        self.compare_with_numpy(torch.Tensor.neg_, np.negative, torch.ones(2))
        self.compare_with_numpy(torch.neg, np.negative, [1, 2], dtype=torch.bfloat16)
        self.assertRaises(AssertionError, self.compare_with_numpy, torch.Tensor.neg_, np.positive, torch.ones(2))

    def test_warns_once(self):
        with self.assertWarnsOnceRegex(UserWarning, "care"):
            warnings.warn("careful", stacklevel=1)
        with self.assertRaisesRegex(AssertionError, "no UserWarning"), self.assertWarnsOnceRegex(UserWarning):
            warnings.warn("careful", FutureWarning, stacklevel=1)

    def test_guards(self):
        with devtest.freeze_rng_state():
            first = torch.rand(3)
        self.assertEqual(torch.rand(3), first)
        with devtest.set_default_dtype(torch.half), devtest.DeterministicGuard(True):
            self.assertEqual((torch.ones(1).dtype, torch.are_deterministic_algorithms_enabled()), (torch.half, True))
        self.assertEqual((torch.ones(1).dtype, torch.are_deterministic_algorithms_enabled()), (torch.float, False))
        with warnings.catch_warnings(action="error"):
            devtest.suppress_warnings(warnings.warn)("hidden")
