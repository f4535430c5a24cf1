"""Decides whether an output is as near to the reference's as rounding allows."""
