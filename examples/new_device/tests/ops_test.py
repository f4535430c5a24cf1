"""An ordinary device-generic suite: it names no device."""

import torch

from devtest import Checker, Input, TestCase, dtypes, instantiate_device_type_tests, make_tensor, run_tests


class TestOps(TestCase):
    @dtypes(torch.float32, torch.complex64, torch.int32)
    def test_add(self, device, dtype):
        x, y = (make_tensor(shape, dtype=dtype, device=device) for shape in [(3, 5), (5,)])
        self.assertEqual((x + y).device, torch.device(device))
        self.assertEqual((x + y).cpu(), x.cpu() + y.cpu())

    def test_view_shares_memory(self, device):
        x = torch.zeros(2, 3, device=device)
        x.t()[1].fill_(7)
        self.assertEqual(x.tolist(), [[0, 7, 0], [0, 7, 0]])

    @dtypes(torch.float32, torch.float64)
    def test_matmul(self, device, dtype):
        a, b = (make_tensor(shape, dtype=dtype, device=device, low=0.5, high=2) for shape in [(4, 9), (9, 6)])
        self.assertEqual((a @ b).cpu(), (a.cpu().double() @ b.cpu().double()).to(dtype))

    def test_exp(self, device):
        Checker(lambda x: x.exp(), lambda x: x.exp(), device).check(x=Input((3, 5), torch.float32))

    def test_sort(self, device):
        self.assertEqual(torch.tensor([3, 1, 2], device=device).sort().values.tolist(), [1, 2, 3])


instantiate_device_type_tests(TestOps, globals())

if __name__ == "__main__":
    run_tests()
