"""devtest's CUDA policies, on a real GPU."""

import unittest

import torch

from devtest import (
    TestCase,
    instantiate_device_type_tests,
    isolated,
    requires,
    run_tests,
    skipCUDAMemoryLeakCheckIf,
    skipCUDANonDefaultStreamIf,
)


def errors_of(body):
    """Runs `body` as a CUDA case of its own."""
    scope = {}
    instantiate_device_type_tests(type("Inner", (TestCase,), {"test_it": body}), scope, only_for="cuda")
    result = scope["InnerCUDA"]("test_it_cuda").run(unittest.TestResult())
    return "".join(text for _, text in result.errors + result.failures)


class TestPolicies(TestCase):
    def test_runs_on_a_side_stream(self, device):
        self.assertNotEqual(
            torch.cuda.current_stream(device).cuda_stream, torch.cuda.default_stream(device).cuda_stream
        )

    @skipCUDANonDefaultStreamIf(True)
    def test_may_keep_the_default_stream(self, device):
        self.assertTrue(torch.cuda.current_stream(device) == torch.cuda.default_stream(device))

    @requires("magma")
    def test_magma_keeps_the_default_stream(self, device):
        self.assertTrue(torch.cuda.current_stream(device) == torch.cuda.default_stream(device))

    def test_float32_is_not_tf32(self, device):
        # TF32 has 10 bits of mantissa, so it would read each of these as 1.
        x = torch.full((1, 64, 32, 32), 1 + 2**-12, device=device)
        identity = torch.eye(64, device=device)
        self.assertEqual(identity @ x.view(64, -1), x.view(64, -1), atol=1e-6, rtol=0)
        self.assertEqual(torch.conv2d(x, identity.view(64, 64, 1, 1)), x, atol=1e-5, rtol=0)

    def test_the_gpu_is_seeded_as_the_cpu_is(self, device):
        self.assertEqual(torch.cuda.initial_seed(), torch.initial_seed())

    @skipCUDAMemoryLeakCheckIf(True)
    def test_a_leak_fails_its_case(self, device):
        kept = []
        self.assertIn("leaked 1024 bytes", errors_of(lambda _, device: kept.append(torch.ones(256, device=device))))

    def test_workspaces_attributes_and_cycles_are_no_leak(self, device):
        def body(case, device):
            case.matrix = torch.ones(64, 64, device=device)
            cycle = [case.matrix @ case.matrix]
            cycle.append(cycle)

        self.assertEqual(errors_of(body), "")

    @isolated
    def test_a_late_error_fails_the_case_that_caused_it(self, device):
        def body(_, device):
            torch.ones(2, device=device)[torch.tensor([5], device=device)]

        self.assertIn("device-side assert", errors_of(body))


instantiate_device_type_tests(TestPolicies, globals(), only_for="cuda")

if __name__ == "__main__":
    run_tests()
