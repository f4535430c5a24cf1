"""One comparison engine behind three assertions, which differ only in their defaults.

Every test process imports this, so what only a failure or a rare input needs is imported where it is used.
"""

import torch

from devtest.compare.asserts import assert_allclose, assert_close, assert_equal

FileCheck = torch._C.FileCheck
"""torch's checker of text, such as a graph's: `FileCheck().check("add").check_not("mul").run(text)`."""

__all__ = ["FileCheck", "assert_allclose", "assert_close", "assert_equal"]
