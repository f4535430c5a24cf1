"""TestCase, its decorators, and the expansion of a test over devices, dtypes and parameters."""

import gc

# torch's objects live as long as the process, and each full collection would walk them all while the cases are made.
if gc.isenabled():
    gc.disable()
    try:
        import torch  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()
