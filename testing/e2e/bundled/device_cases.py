import torch

from devtest import TestCase, dtypes, instantiate_device_type_tests


class TestSum(TestCase):
    @dtypes(torch.float32, torch.int64)
    def test_of_ones(self, device, dtype):
        self.assertEqual(torch.ones(3, device=device, dtype=dtype).sum().item(), 3)


instantiate_device_type_tests(TestSum, globals())
