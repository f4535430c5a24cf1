"""What the runner does only under Bazel."""
