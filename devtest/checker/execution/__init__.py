"""Runs the operator once, and judges that run."""
