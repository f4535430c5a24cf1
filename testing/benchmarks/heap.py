"""Runs work in a process whose heap is in a known state, since page faults can cost more than the work itself."""

import ctypes
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def in_new_process(work: Callable[[], T], warm_heap: bool = False) -> T:
    """With `warm_heap`, malloc keeps every page that it has touched. By default it maps each large block afresh."""
    start = _keep_pages if warm_heap else None
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start) as pool:
        return pool.submit(work).result()


def _keep_pages() -> None:
    libc = ctypes.CDLL(None)
    if not (libc.mallopt(_M_MMAP_MAX, 0) and libc.mallopt(_M_TRIM_THRESHOLD, -1)):
        raise RuntimeError("a warm heap needs glibc's malloc")
