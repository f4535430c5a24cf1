"""Turns the tests of a class into its cases, one for each device, dtype and parameter."""
