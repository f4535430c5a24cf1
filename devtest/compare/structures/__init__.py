"""Takes apart containers, lists of numbers, and sparse or nested tensors, until dense values are left."""
