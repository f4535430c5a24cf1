"""Chooses the cases that a process runs."""
