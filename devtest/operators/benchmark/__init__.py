"""Times an operator beside a baseline."""
