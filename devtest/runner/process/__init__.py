"""Runs cases in worker processes that may crash or hang."""
