"""TestCase, its decorators, and the expansion of a test over devices, dtypes and parameters.

`case`, `marks` and `selection` import no torch, since googletest's cases are planned with them too.
"""
