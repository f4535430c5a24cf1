"""Which sanitizer watches this process, for code whose own checks would hide what that tool looks for."""

import os

VARIABLE = "DEVTEST_SANITIZER"
CUDA_TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")
"""Those of NVIDIA's compute-sanitizer."""
TOOLS = ("asan", *CUDA_TOOLS)


def active() -> str:
    """One of `TOOLS`, or "" in an ordinary run."""
    return os.environ.get(VARIABLE, "").strip().lower()


def checks_bounds(device_type: str) -> bool:
    """Whether a tool reports accesses outside an allocation. A guard band would be inside it."""
    return (active(), device_type) in (("asan", "cpu"), ("memcheck", "cuda"))


def checks_initialization(device_type: str) -> bool:
    """Whether a tool reports reads of memory that was never written. Poison would count as written."""
    return (active(), device_type) == ("initcheck", "cuda")


def needs_uncached_memory() -> bool:
    """Whether torch's caching allocator is off. To the tool, its pool would be one allocation that is all written."""
    return checks_bounds("cuda") or checks_initialization("cuda")


def allows_cuda_graphs() -> bool:
    """torch cannot capture a graph without its caching allocator."""
    return not needs_uncached_memory()
