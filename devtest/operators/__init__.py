"""Declare an operator once, and get a test for each way in which kernels go wrong."""
