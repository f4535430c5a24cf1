import torch
from leaky_relu.binding import leaky_relu

from devtest import Checker, Input, Output, TestCase, instantiate_device_type_tests, parametrize


def reference(x, slope):
    return torch.nn.functional.leaky_relu(x, slope)


class TestLeakyRelu(TestCase):
    # Around one block, and more than the grid covers in one pass.
    @parametrize("count", [1, 255, 256, 257, 4096 * 256 + 1])
    def test_matches_torch(self, device, count):
        checker = Checker(leaky_relu, reference, device)
        checker.check(x=Input((count,), torch.float32), out=Output((count,), torch.float32), slope=0.125)


instantiate_device_type_tests(TestLeakyRelu, globals(), only_for="cuda")
