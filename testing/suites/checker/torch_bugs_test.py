"""The known faults of torch's CUDA kernels are still there, and the ways round them are right."""

import dataclasses

import torch

from devtest import (
    Bug,
    Checker,
    CheckFailure,
    Input,
    TestCase,
    dtypes,
    instantiate_device_type_tests,
    isolated,
    onlyCPU,
    onlyCUDA,
    parametrize,
    run_tests,
    skipCUDAIfRocm,
)
from testing.suites.checker.torch_bugs import CUDA_BUGS, CUDA_WORKAROUNDS
from testing.suites.checker.torch_operators import OPERATORS


def tree_scan(x):
    """Sklansky's scan along the rows, with each partial sum rounded to the dtype of x."""
    column = torch.arange(x.shape[1], device=x.device)
    for half in (1 << level for level in range((x.shape[1] - 1).bit_length())):
        x = torch.where(column & half > 0, x + x[:, column // half * half - 1], x)
    return x


def cuda_scan(x):
    """torch's order on CUDA for a few long rows: blocks of 512, each starting from the total so far."""
    blocks, total = [], 0
    for block in x.split(512, 1):
        blocks.append(tree_scan(torch.cat([block[:, :1] + total, block[:, 1:]], 1)))
        total = blocks[-1][:, -1:]
    return torch.cat(blocks, 1)


class TestTorchBugs(TestCase):
    @onlyCUDA
    @skipCUDAIfRocm
    @isolated
    @parametrize("name", CUDA_BUGS, name_fn=str)
    def test_known_bug(self, device, name):
        bug = CUDA_BUGS[name]
        checker = Checker(bug.function, bug.function, device, probes=[])
        if bug.fixed_in and torch.__version__ >= bug.fixed_in:
            checker.check(**bug.arguments)
            return
        news = f"torch {torch.__version__} has fixed this bug of {bug.seen_in}: set its fixed_in in torch_bugs.py"
        with self.assertRaises(CheckFailure, msg=news):
            checker.check(**bug.arguments)

    @onlyCPU  # correct_kernels_test.py tries them on CUDA
    @dtypes(torch.float32, torch.half, torch.bfloat16)
    @parametrize("name", CUDA_WORKAROUNDS, name_fn=str)
    def test_workaround(self, device, dtype, name):
        operator = OPERATORS[name]
        op = dataclasses.replace(operator, function=CUDA_WORKAROUNDS[name](operator.function))
        self.assertEmpty(Checker(op, operator, device).check(**operator.arguments(dtype)).refusals)

    @dtypes(torch.half, torch.bfloat16)
    def test_a_scan_with_16_bit_partial_sums_loses_precision(self, device, dtype):
        x = Input((5, 20_000), dtype)
        Checker(lambda x: cuda_scan(x.float()).to(dtype), lambda x: x.cumsum(1), device).check(x=x)
        with self.assertRaises(CheckFailure) as caught:
            Checker(cuda_scan, lambda x: x.cumsum(1), device).check(x=x)
        self.assertIs(caught.exception.kind, Bug.LOST_PRECISION)


instantiate_device_type_tests(TestTorchBugs, globals())

if __name__ == "__main__":
    run_tests()
