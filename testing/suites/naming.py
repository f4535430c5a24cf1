"""Readable case names for parameters that have none of their own, such as shapes and functions."""

from devtest import subtest


def named(**values):
    """The values for `parametrize`, each under its keyword."""
    return [subtest(value, name=name) for name, value in values.items()]


def shape_name(shape):
    """A `name_fn` for `parametrize`: (2, 3) is 2x3."""
    return "x".join(map(str, shape)) or "scalar"
