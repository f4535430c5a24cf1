"""With its default settings, the checker catches each broken kernel and names the bug. It passes their right twins."""

import contextlib

import torch

from devtest import (
    Bug,
    Checker,
    CheckFailure,
    Input,
    TestCase,
    instantiate_device_type_tests,
    isolated,
    onlyCUDA,
    parametrize,
    run_tests,
    slowTest,
)
from testing.suites.checker import native_kernels
from testing.suites.checker.broken_kernels import GALLERY


class TestGallery(TestCase):
    @contextlib.contextmanager
    def assert_finds(self, bug):
        try:
            yield
        except CheckFailure as failure:
            self.assertIs(failure.kind, bug, str(failure))
        else:
            self.fail(f"the check passed, but should have found: {bug}")

    def check_broken(self, device, name, seed=None):
        broken = GALLERY[name]
        with self.assert_finds(broken.bug):
            broken.check(device, seed)
        if broken.make_right_op:
            self.assertNotEmpty(broken.check(device, seed, right=True).probes)

    @parametrize("name", GALLERY, name_fn=str)
    def test_python(self, device, name):
        self.check_broken(device, name)

    @slowTest
    @parametrize("name", GALLERY, name_fn=str)
    def test_python_over_many_seeds(self, device, name):
        for seed in range(20):
            self.check_broken(device, name, seed)

    @parametrize("name", native_kernels.NATIVE, name_fn=str)
    def test_native(self, device, name):
        native_kernels.check(name, device, broken=False)
        with self.assert_finds(native_kernels.NATIVE[name][0]):
            native_kernels.check(name, device, broken=True)

    def test_native_given_any_strides(self, device):
        with self.assert_finds(Bug.IGNORED_STRIDES):
            native_kernels.check("has_no_bounds_check", device, broken=False, refuse_strides=False)

    @onlyCUDA
    def test_native_on_the_default_stream(self, device):
        self.assertEmpty(native_kernels.check("launches_on_the_default_stream", device, broken=False).skipped)
        with self.assert_finds(Bug.WRONG_STREAM):
            native_kernels.check("launches_on_the_default_stream", device, broken=True)

    @onlyCUDA
    def test_torch_on_a_stream_of_its_own(self, device):
        stream = torch.cuda.Stream(device)

        def op(x):
            with torch.cuda.stream(stream):
                return 2 * x

        with self.assert_finds(Bug.WRONG_STREAM):
            Checker(op, lambda x: 2 * x, device).check(x=Input((33, 25)))

    @onlyCUDA
    @isolated
    def test_native_misaligned_load(self, device):
        native_kernels.check("loads_float4_from_any_address", device, broken=False)
        with self.assert_finds(Bug.ASSUMED_ALIGNMENT):
            native_kernels.check("loads_float4_from_any_address", device, broken=True)


instantiate_device_type_tests(TestGallery, globals())

if __name__ == "__main__":
    run_tests()
