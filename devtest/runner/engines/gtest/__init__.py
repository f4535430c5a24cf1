"""Runs the cases of a googletest program."""
