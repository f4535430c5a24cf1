"""Finds and runs the cases of each style: unittest's, pytest's and googletest's."""
