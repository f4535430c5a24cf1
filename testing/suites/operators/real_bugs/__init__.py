"""Bugs from public trackers, each rebuilt small beside its fixed twin."""

import os

import torch

# Triton reads this as it decorates a kernel.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

from testing.suites.operators.real_bugs import gradients, held_back, large_sizes, memory, nans, sizes, state, values  # noqa: F401
from testing.suites.operators.real_bugs.registry import REAL_BUGS as REAL_BUGS
