"""One comparison engine behind three doors, which differ only in their defaults."""

import torch

from devtest.compare.doors import assert_allclose, assert_close, assert_equal

FileCheck = torch._C.FileCheck

__all__ = ["FileCheck", "assert_allclose", "assert_close", "assert_equal"]
