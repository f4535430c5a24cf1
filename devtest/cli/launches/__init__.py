"""Finds CUDA kernel launches, and judges whether an error check follows each."""
