"""Which sanitizer watches this process, for code whose own checks would hide what that tool looks for."""

import os

from devtest.settings import UsageError

VARIABLE = "DEVTEST_SANITIZER"
FOLDER_VARIABLE = "DEVTEST_SANITIZER_FOLDER"
"""Where the tool's reports go. Only the runner sets it, for what it starts under the tool."""
CUDA_TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")
"""Those of NVIDIA's compute-sanitizer."""
TOOLS = ("asan", *CUDA_TOOLS)
NEED_UNCACHED_MEMORY = ("memcheck", "initcheck")
"""To these, the pool of torch's caching allocator would be one allocation, all of it written."""


def active() -> str:
    """One of `TOOLS`, or "" in an ordinary run."""
    return os.environ.get(VARIABLE, "").strip().lower()


def require_the_tool(error: type[Exception] = UsageError) -> None:
    """Raises `error` if a sanitizer is asked for and this process is not under it, since all would pass unchecked."""
    if active() and FOLDER_VARIABLE not in os.environ:
        raise error(f"only devtest's runner can use {VARIABLE}={active()}: run `python -m devtest.runner FILE`.")


def checks_bounds(device_type: str) -> bool:
    """Whether a tool reports accesses outside an allocation. A guard band would be inside it."""
    return (active(), device_type) in (("asan", "cpu"), ("memcheck", "cuda"))


def checks_initialization(device_type: str) -> bool:
    """Whether a tool reports reads of memory that was never written. Poison would count as written."""
    return (active(), device_type) == ("initcheck", "cuda")


def allows_cuda_graphs() -> bool:
    """torch cannot capture a graph without its caching allocator."""
    return active() not in NEED_UNCACHED_MEMORY
