"""The probes that every check runs, whichever others are chosen."""
