"""The math operators of kernels/, under the checker."""

import torch

from devtest import (
    Checker,
    InOut,
    Input,
    Output,
    TestCase,
    dtypes,
    instantiate_device_type_tests,
    parametrize,
    run_tests,
)
from kernels import ops

FLOATS = dtypes(torch.float32, torch.float64, torch.half, torch.bfloat16)
# Long enough for several threads, or several blocks, to share the work.
LONG = 300_001


class TestMathKernels(TestCase):
    def check_lengths(self, checker, arguments, shortest=0):
        """`arguments` makes those of a check from a length."""
        self.assertGreater(checker.sweep(arguments, n=range(shortest, 600), examples=3), 3)
        self.assertEmpty(checker.check(**arguments(LONG)).refusals)
        checker.check(**arguments(99), special_values=True, deterministic=True)

    @FLOATS
    def test_fill(self, device, dtype):
        def op(out, value, n):
            ops.fill(out, value)

        checker = Checker(op, lambda value, n: torch.full((n,), value, dtype=torch.double), device, tolerance=0)
        self.check_lengths(checker, lambda n: {"out": Output((n,), dtype), "value": 0.1, "n": n})

    @FLOATS
    def test_copy_vector(self, device, dtype):
        checker = Checker(ops.copy_vector, lambda x: x, device, tolerance=0)
        self.check_lengths(checker, lambda n: {"x": Input((n,), dtype), "out": Output((n,), dtype)})

    @FLOATS
    def test_elemwise_max(self, device, dtype):
        checker = Checker(ops.elemwise_max, lambda a, b: a.maximum(b), device, tolerance=0)
        self.check_lengths(checker, lambda n: {"a": Input((n,), dtype), "b": Input((n,), dtype)})
        x = Input((9, 7), dtype, requires_grad=True)
        checker.check(a=x, b=x)

    @FLOATS
    @parametrize("which", ["min", "max"], name_fn=str)
    def test_reduce(self, device, dtype, which):
        op, reference = getattr(ops, f"reduce_{which}"), lambda x: getattr(x, which)()
        self.check_lengths(Checker(op, reference, device, tolerance=0), lambda n: {"x": Input((n,), dtype)}, shortest=1)
        Checker(op, reference, device).check(x=Input((9, 7), dtype, requires_grad=True))

    @FLOATS
    def test_add_striped_batch(self, device, dtype):
        def reference(x, y, stripe, batch):
            return y + x.as_strided((batch, len(y)), (stripe, 1)).sum(0)

        def arguments(n, batch=3):
            x = Input((batch * (n + 2) - 2,), dtype)
            return {"x": x, "y": InOut((n,), dtype), "stripe": n + 2, "batch": batch}

        checker = Checker(ops.add_striped_batch, reference, device)
        self.check_lengths(checker, arguments)
        checker.check(**arguments(65, batch=2000))

    @FLOATS
    @parametrize("trans_a, trans_b", [(False, False), (False, True), (True, False), (True, True)])
    def test_gemm_batched(self, device, dtype, trans_a, trans_b):
        def reference(a, b, trans_a, trans_b, alpha, beta, c=0):
            return alpha * ((a.mT if trans_a else a) @ (b.mT if trans_b else b)) + beta * c

        def arguments(m, n, k, beta):
            return {
                "a": Input((3, k, m) if trans_a else (3, m, k), dtype),
                "b": Input((3, n, k) if trans_b else (3, k, n), dtype),
                # As an Output it starts as NaN, which a beta of 0 must not let through.
                "c": (InOut if beta else Output)((3, m, n), dtype),
                "trans_a": trans_a,
                "trans_b": trans_b,
                "alpha": 1.5,
                "beta": beta,
            }

        checker = Checker(ops.gemm_batched, reference, device)
        checker.sweep(arguments, m=range(1, 40), n=range(1, 40), k=range(70), beta=[0, -0.5], examples=2)
        self.assertEmpty(checker.check(**arguments(17, 9, 4100, beta=0)).refusals)


instantiate_device_type_tests(TestMathKernels, globals())

if __name__ == "__main__":
    run_tests()
