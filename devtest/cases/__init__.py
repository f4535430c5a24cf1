"""TestCase, its decorators, and the expansion of a test over devices, dtypes and parameters."""
