"""Compares dense values in the CPU's memory, with numpy and torch's threads."""
