"""Operator raises no false alarm on torch's own operators, and finds the bugs that they do have."""

import unittest

import torch
import torch.nn.functional as F

from devtest import Bug, CheckFailure, Input, Operator, TestCase, instantiate_operator_tests, run_tests, slowTest
from testing.suites.operators.torch_operators import TORCH_OPERATORS, rows

instantiate_operator_tests(TORCH_OPERATORS.values(), globals())


@slowTest
@unittest.skipUnless(torch.__version__.startswith("2.13."), "these are bugs of torch 2.13")
class TestTorchBugs(TestCase):
    def assert_loses_precision(self, op, reference, arguments, aspect, **sizes):
        with self.assertRaises(CheckFailure) as caught:
            Operator(op, reference, arguments, sizes=sizes, dtypes=[torch.bfloat16]).check(aspects=aspect)
        self.assertIs(caught.exception.kind, Bug.LOST_PRECISION, str(caught.exception))

    def test_layer_norm_sums_its_gradients_in_bfloat16(self):
        def reference(x, w, b):
            return F.layer_norm(x.double(), w.shape, w.double(), b.double()).to(x.dtype)

        self.assert_loses_precision(
            lambda x, w, b: F.layer_norm(x, w.shape, w, b), reference, rows, "sizes", m=8, n=[16]
        )

    def test_prod_multiplies_in_bfloat16(self):
        self.assert_loses_precision(
            lambda x: x.prod(0),
            lambda x: x.double().prod(0).to(x.dtype),
            lambda m, n, dtype: dict(x=Input((m, n), dtype, low=0.9, high=1.1)),
            "values",
            m=1000,
            n=16,
        )


if __name__ == "__main__":
    run_tests()
