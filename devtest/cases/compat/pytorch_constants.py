"""What PyTorch's tests ask about their surroundings."""

import importlib.util
import sys
import unittest

import torch

IS_WINDOWS = sys.platform == "win32"
"""Whether this is Windows."""
TEST_NUMPY = True
"""Always true, since devtest needs numpy."""
TEST_SCIPY = importlib.util.find_spec("scipy") is not None
"""Whether scipy is installed."""
TEST_WITH_ROCM = torch.version.hip is not None
"""Whether torch was built for ROCm."""


def load_tests(loader: unittest.TestLoader, tests: unittest.TestSuite, pattern: str | None) -> unittest.TestSuite:
    """unittest's hook, which PyTorch's files import. It returns `tests`, and ignores `loader` and `pattern`."""
    return tests
