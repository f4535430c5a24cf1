"""Runs cases: flags, Bazel's test protocol, crash recovery, GPU slots and the pytest plugin."""
