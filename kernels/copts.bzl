"""Compiler flags for the whole library."""

# Only what kernels.h marks is exported.
COPTS = ["-std=c++17", "-fvisibility=hidden", "-Wall", "-Wextra"]
