"""Faults that no single element shows, but the errors of many do together."""
