"""Window functions of signal processing."""

import numpy as np
import torch

from devtest import dtypes, instantiate_device_type_tests, parametrize, run_tests
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase

WINDOWS = named(
    hann=(torch.hann_window, np.hanning),
    hamming=(torch.hamming_window, np.hamming),
    bartlett=(torch.bartlett_window, np.bartlett),
    blackman=(torch.blackman_window, np.blackman),
    kaiser=(torch.kaiser_window, lambda length: np.kaiser(length, beta=12)),
)


@parametrize("window,reference", WINDOWS)
class TestWindow(ReferenceTestCase):
    @parametrize("length", [0, 1, 2, 5, 50, 1024])
    @dtypes(torch.float, torch.double)
    def test_symmetric(self, device, dtype, length, window, reference):
        self.assertClose(window(length, periodic=False, dtype=dtype, device=device), reference(length), dtype)

    @parametrize("length", [0, 1, 2, 5, 50, 1024])
    @dtypes(torch.float, torch.double)
    def test_periodic(self, device, dtype, length, window, reference):
        expected = [1] if length == 1 else reference(length + 1)[:-1]
        self.assertClose(window(length, periodic=True, dtype=dtype, device=device), expected, dtype)

    @dtypes(torch.half, torch.bfloat16)
    def test_low_precision(self, device, dtype, window, reference):
        # The phase is rounded to the dtype before its cosine is taken.
        result = window(17, periodic=False, dtype=dtype, device=device)
        self.assertClose(result, reference(17), dtype, atol=8 * torch.finfo(dtype).eps, rtol=0)

    def test_refuses_integers(self, device, window, reference):
        with self.assertRaisesRegex(RuntimeError, "floating point"):
            window(3, dtype=torch.int64, device=device)


instantiate_device_type_tests(TestWindow, globals())

if __name__ == "__main__":
    run_tests()
