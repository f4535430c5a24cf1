"""The parts of `devtest watch`."""
