"""What PyTorch's tests ask about their surroundings."""

import importlib.util
import sys
import unittest

import torch

IS_WINDOWS = sys.platform == "win32"
TEST_NUMPY = True
TEST_SCIPY = importlib.util.find_spec("scipy") is not None
TEST_WITH_ROCM = torch.version.hip is not None


def load_tests(loader: unittest.TestLoader, tests: unittest.TestSuite, pattern: str | None) -> unittest.TestSuite:
    """unittest's hook, which PyTorch's files import. devtest needs none, so it keeps every test."""
    return tests
