"""Shows findings to people. `sections` holds the lists that `terminal` and `page` share."""
