"""The dtypes that the suites run on."""

import torch

from devtest import all_types_and, all_types_and_complex_and, floating_types_and

FLOATS = floating_types_and(torch.half, torch.bfloat16)
REALS = all_types_and(torch.half, torch.bfloat16)
EVERY_DTYPE = all_types_and_complex_and(torch.bool, torch.half, torch.bfloat16)
# For operations that only move elements: one dtype of each element size.
EVERY_WIDTH = (torch.bool, torch.half, torch.float, torch.int64, torch.cdouble)
