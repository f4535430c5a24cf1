"""A gallery of kernels with one typical bug each, and the name that the checker must give it."""

from testing.suites.checker.broken_kernels import (
    allocations,
    backward,
    behaviour,
    memory,
    numerics,
    results,
    signatures,
)
from testing.suites.checker.broken_kernels.registry import GALLERY

__all__ = ["GALLERY", "allocations", "backward", "behaviour", "memory", "numerics", "results", "signatures"]
