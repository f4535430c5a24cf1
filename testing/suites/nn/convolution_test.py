"""Convolutions of a batch of one whose batch stride is wrong.

Such a tensor counts as contiguous, since that stride is never used, so torch hands it to cuDNN without a copy.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view

from devtest import (
    dtypes,
    instantiate_device_type_tests,
    make_tensor,
    parametrize,
    requires,
    run_tests,
    tol,
    toleranceOverride,
)
from testing.suites.reference import ReferenceTestCase, to_numpy

CHANNELS, SIDE = 16, 5
# Wide enough for cuDNN's Winograd and FFT algorithms; a misread stride is off by more than 1.
TOLERANCES = {torch.half: tol(5e-2, 1e-2), torch.bfloat16: tol(2e-1, 5e-2), torch.float: tol(1e-3, 1e-4)}


def correlate(images, filters):
    return np.einsum("nchwij,ocij->nohw", sliding_window_view(images, filters.shape[2:], axis=(2, 3)), filters)


def correlate_transposed(images, filters):
    margin = (filters.shape[2] - 1,) * 2
    return correlate(np.pad(images, [(0, 0), (0, 0), margin, margin]), filters.swapaxes(0, 1)[:, :, ::-1, ::-1])


def uniform(shape, dtype, device):
    return make_tensor(shape, dtype=dtype, device=device, low=-1, high=1)


@requires("cudnn")
@toleranceOverride(TOLERANCES)
@parametrize("batch_stride", [1, 20, 1000])
@parametrize("kernel", [1, 3])
@dtypes(torch.half, torch.bfloat16, torch.float, torch.double)
class TestWrongStrideConvolution(ReferenceTestCase):
    def wrongly_strided_image(self, dtype, device, batch_stride):
        image = uniform((1, CHANNELS, SIDE, SIDE), dtype, device)
        image = image.as_strided(image.shape, (batch_stride, *image.stride()[1:]))
        self.assertTrue(image.is_contiguous())
        return image

    def test_forward(self, device, dtype, kernel, batch_stride):
        image = self.wrongly_strided_image(dtype, device, batch_stride)
        filters = uniform((2, CHANNELS, kernel, kernel), dtype, device)
        self.assertClose(F.conv2d(image, filters), correlate(to_numpy(image), to_numpy(filters)), dtype)

    def test_transposed(self, device, dtype, kernel, batch_stride):
        image = self.wrongly_strided_image(dtype, device, batch_stride)
        filters = uniform((CHANNELS, 2, kernel, kernel), dtype, device)
        expected = correlate_transposed(to_numpy(image), to_numpy(filters))
        self.assertClose(F.conv_transpose2d(image, filters), expected, dtype)

    def test_backward(self, device, dtype, kernel, batch_stride):
        image = self.wrongly_strided_image(dtype, device, batch_stride).requires_grad_()
        filters = uniform((2, CHANNELS, kernel, kernel), dtype, device).requires_grad_()
        output = F.conv2d(image, filters)
        upstream = uniform(output.shape, dtype, device)
        by_image, by_filters = torch.autograd.grad(output, (image, filters), upstream)
        self.assertClose(by_image, correlate_transposed(to_numpy(upstream), to_numpy(filters)), dtype)
        expected = correlate(to_numpy(image).swapaxes(0, 1), to_numpy(upstream).swapaxes(0, 1)).swapaxes(0, 1)
        self.assertClose(by_filters, expected, dtype)


instantiate_device_type_tests(TestWrongStrideConvolution, globals())

if __name__ == "__main__":
    run_tests()
