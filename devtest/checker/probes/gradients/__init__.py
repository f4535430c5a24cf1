"""The probes for an operator that has a backward pass."""
