"""Tensors in guarded, poisoned memory, in any layout."""
