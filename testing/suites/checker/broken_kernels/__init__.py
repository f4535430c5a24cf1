"""A gallery of kernels with one typical bug each, and the name that the checker must give it."""

from testing.suites.checker.broken_kernels import behaviour, memory, numerics
from testing.suites.checker.broken_kernels.registry import GALLERY

__all__ = ["GALLERY", "behaviour", "memory", "numerics"]
