"""Compares dense tensors on the accelerator that holds them."""
