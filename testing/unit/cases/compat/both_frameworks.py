"""Prints the verdicts that PyTorch's framework and devtest give the same tests, which mix the decorators of both."""

import functools
import itertools
import json
import types
import unittest

import torch
from torch.testing._internal import common_device_type as theirs
from torch.testing._internal import common_dtype, common_utils
from torch.testing._internal.opinfo.core import DecorateInfo, OpInfo, SampleInput

import devtest
from testing.unit.cases.conftest import outcomes


def op_info(name, *decorators):
    def samples(op, device, dtype, requires_grad, **_):
        yield SampleInput(torch.ones(2, device=device, dtype=dtype))

    dtypes = common_dtype.floating_types()
    return OpInfo(name, dtypes=dtypes, sample_inputs_func=samples, decorators=decorators)


LOOSE = theirs.toleranceOverride({torch.float: theirs.tol(atol=1, rtol=0)})
NEG = op_info("neg", DecorateInfo(unittest.skip("no"), "TestMixed", "test_their_skip", dtypes=[torch.double]))
ABS = op_info("abs", DecorateInfo(LOOSE, "TestMixed", "test_overrides", device_type="cpu"))
ONE = torch.ones(1)


def in_every_order(moved):
    decorators = [
        lambda: theirs.ops([NEG]),
        lambda: common_utils.decorateIf(unittest.skip("two"), lambda each: (each["n"], each["device"]) == (2, "cpu")),
        lambda: moved.onlyCPU,
        lambda: moved.parametrize("n", [1, 2]),
    ]
    for order in itertools.permutations(range(len(decorators))):

        def test(self, device, dtype, op, n):
            self.assertEqual(op(ONE.to(dtype) * n), [-n])

        name = f"test_order_{''.join(map(str, order))}"
        yield name, functools.reduce(lambda inner, index: decorators[index]()(inner), reversed(order), test)


def define(moved):
    """`moved` holds the names whose import line changes."""

    class TestMixed(moved.TestCase):
        vars().update(in_every_order(moved))

        def setUp(self):
            super().setUp()
            self.precision = 0

        @theirs.ops([NEG, ABS])
        def test_their_skip(self, device, dtype, op):
            for sample in op.sample_inputs(device, dtype):
                self.compare_with_reference(op, {"neg": lambda x: -x, "abs": abs}[op.name], sample)

        @moved.toleranceOverride({torch.float: theirs.tol(atol=0.1, rtol=0)})
        @theirs.ops([NEG, ABS])
        def test_overrides(self, device, dtype, op):
            self.assertEqual(ONE, ONE + 0.5)

        if hasattr(theirs, "skipOps"):

            @theirs.ops([NEG, ABS])
            @moved.skipCUDAIf(True, "not here")
            @theirs.skipOps([theirs.skip("neg"), theirs.xfail("abs", dtypes=[torch.float])])
            def test_skipped_ops(self, device, dtype, op):
                self.fail()

        @theirs.dtypesIfMPS(torch.half)
        @moved.dtypes(torch.float)
        @theirs.dtypesIfCPU(torch.int8)
        @theirs.expectedFailureXLA
        def test_their_dtypes(self, device, dtype): ...

        @moved.dtypes(torch.float)
        @getattr(theirs, "onlyAccelerator", theirs.onlyCUDA)
        @common_utils.skipIfTorchDynamo()
        def test_their_only(self, device, dtype): ...

        @moved.precisionOverride({torch.float: 1})
        @moved.dtypes(torch.float, torch.double)
        def test_beats_set_up(self, device, dtype):
            self.assertEqual(ONE, ONE + 0.5)

        @moved.precisionOverride({torch.float: 0.1})
        @moved.precisionOverride({torch.float: 1})
        @moved.dtypes(torch.float)
        def test_outermost_override(self, device, dtype):
            self.assertEqual(ONE, ONE + 0.5)

        @moved.parametrize("op", [NEG, common_utils.subtest(ABS, "theirs", [unittest.expectedFailure])])
        def test_their_values(self, device, op):
            self.assertEqual(op(ONE), [-1])

        @common_utils.reparametrize(
            moved.parametrize("n", [1, moved.subtest(2, decorators=[unittest.skip("two")])]),
            lambda name, arguments: [(f"{name}_twice", {"n": arguments["n"] * 2})],
        )
        def test_adapted(self, device, n):
            self.assertEqual(n, 2)

        @moved.onlyCPU
        @theirs.deviceCountAtLeast(1)
        def test_their_count(self, devices):
            self.assertEqual(devices, ["cpu"])

    class TestTheirBase(common_utils.TestCase):
        @moved.precisionOverride({torch.float: 1})
        @moved.dtypes(torch.float, torch.double)
        def test_on_their_base(self, device, dtype):
            self.assertEqual(ONE, ONE + 0.5)

    class TestLazy(moved.TestCase):
        def test_lazy(self, device):
            self.assertEqual(torch.ones(1, device=device) + 1, ONE * 2)

    class TestPlain(common_utils.TestCase):
        @common_utils.decorateIf(unittest.expectedFailure, lambda each: each["n"] == 2)
        @moved.parametrize("n", [1, 2])
        def test_plain(self, n):
            self.assertEqual(n, 1)

    scope = {cls.__name__: cls for cls in (TestMixed, TestTheirBase, TestLazy, TestPlain)}
    moved.instantiate_device_type_tests(TestMixed, scope)
    moved.instantiate_device_type_tests(TestTheirBase, scope)
    moved.instantiate_device_type_tests(TestLazy, scope, include_lazy=True)
    moved.instantiate_parametrized_tests(TestPlain)
    return scope


if __name__ == "__main__":
    frameworks = {"devtest": devtest, "pytorch": types.SimpleNamespace(**vars(common_utils) | vars(theirs))}
    # Lazy tensors can be started only once, and devtest goes first.
    theirs.lazy_ts_backend_init = True
    found = {name: outcomes(define(moved)) for name, moved in frameworks.items()}
    print(json.dumps({name: {k: text.partition(":")[0] for k, text in of.items()} for name, of in found.items()}))
