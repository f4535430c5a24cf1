import torch
from shrink import _library, _pybind, _stable  # noqa: F401 (importing an extension registers its operators)

from devtest import Checker, Input, TestCase, instantiate_device_type_tests, onlyCPU


def reference(x, amount):
    return torch.nn.functional.softshrink(x, amount)


class TestShrink(TestCase):
    def check(self, op, device):
        Checker(op, reference, device).check(x=Input((33, 70), torch.float32), amount=0.25)

    def test_library(self, device):
        self.check(torch.ops.shrink.library, device)

    def test_stable(self, device):
        self.check(torch.ops.shrink.stable, device)

    @onlyCPU
    def test_pybind(self, device):
        self.check(_pybind.shrink, device)


instantiate_device_type_tests(TestShrink, globals())
