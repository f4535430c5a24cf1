"""Compiler flags for the whole library."""

# Only what kernels.h marks is exported.
COPTS = ["-fvisibility=hidden", "-Wall", "-Wextra"]
