"""Discrete Fourier transforms over the last one, two or three dimensions."""

import numpy as np
import torch

from devtest import dtypes, instantiate_device_type_tests, make_tensor, parametrize, run_tests, tol, toleranceOverride
from testing.suites.naming import named
from testing.suites.reference import ReferenceTestCase, to_numpy, to_torch

SIGNALS = named(
    power_of_two=((32,), (-1,)),
    batched_prime=((3, 17), (-1,)),
    plane=((2, 6, 5), (-2, -1)),
    volume=((3, 4, 6), (-3, -2, -1)),
)


@toleranceOverride({torch.float: tol(1e-4, 1e-5), torch.cfloat: tol(1e-4, 1e-5)})
@parametrize("norm", ["backward", "ortho"])
@parametrize("shape,dims", SIGNALS)
class TestFft(ReferenceTestCase):
    @dtypes(torch.cfloat, torch.cdouble)
    def test_complex(self, device, dtype, shape, dims, norm):
        x = make_tensor(shape, dtype=dtype, device=device, low=-1, high=1)
        self.assertClose(torch.fft.fftn(x, dim=dims, norm=norm), np.fft.fftn(to_numpy(x), axes=dims, norm=norm), dtype)
        self.assertClose(
            torch.fft.ifftn(x, dim=dims, norm=norm), np.fft.ifftn(to_numpy(x), axes=dims, norm=norm), dtype
        )

    @dtypes(torch.float, torch.double)
    def test_real(self, device, dtype, shape, dims, norm):
        x = make_tensor(shape, dtype=dtype, device=device, low=-1, high=1)
        spectrum, complex_dtype = np.fft.rfftn(to_numpy(x), axes=dims, norm=norm), dtype.to_complex()
        self.assertClose(torch.fft.rfftn(x, dim=dims, norm=norm), spectrum, complex_dtype)
        restored = torch.fft.irfftn(to_torch(spectrum, complex_dtype, device), shape[dims[0] :], dims, norm)
        self.assertClose(restored, to_numpy(x), dtype)


instantiate_device_type_tests(TestFft, globals())

if __name__ == "__main__":
    run_tests()
