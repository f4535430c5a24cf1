"""Checks the labels of tables, series and named tuples. It imports none of the libraries that it knows."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

# For each library, the attributes that name the rows, columns or axes of its values.
_LABELS = {
    "pandas": ("columns", "index"),
    "polars": ("columns",),
    "pyarrow": ("column_names",),
    "xarray": ("dims", "indexes"),
}


def library_of(value: object) -> str | None:
    """That of a labelled array or table, or of the class that it extends."""
    if not hasattr(type(value), "__array__") or isinstance(value, Mapping):
        return None
    return next((name for kind in type(value).__mro__ if (name := kind.__module__.partition(".")[0]) in _LABELS), None)


def label_mismatch(actual: Any, expected: Any) -> str | None:
    """What differs among the labels that both sides have. Labels match exactly and in order."""
    left, right = dict(_labels(actual)), dict(_labels(expected))
    for name in left:
        if name in right and (problem := _first_difference(left[name], right[name])):
            return f"The labels in '{name}' do not match: {problem}."
    return None


def _labels(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple) and hasattr(value, "__match_args__"):  # named tuples, and torch.return_types
        yield "fields", value.__match_args__
    elif isinstance(value, collections.OrderedDict):
        # A module's state_dict() is one too, but the order of its keys means nothing.
        if not hasattr(value, "_metadata"):
            yield "keys of the OrderedDict", list(value)
    elif library := library_of(value):
        for name in _LABELS[library]:
            found = getattr(value, name, None)
            if name == "indexes" and found is not None:
                yield from ((f"indexes[{axis!r}]", labels) for axis, labels in found.items())
            elif found is not None and not callable(found):
                yield "columns" if name == "column_names" else name, found
                if any(axis is not None for axis in getattr(found, "names", ())):
                    yield f"{name}.names", found.names


def _first_difference(actual: Any, expected: Any) -> str | None:
    if hasattr(actual, "equals") and actual.equals(expected):  # pandas, quickly
        return None
    for at, (one, other) in enumerate(zip(actual, expected, strict=False)):
        if not (one is other or _are_equal(one, other)):
            return f"{one!r} != {other!r} at position {at}"
    return None if len(actual) == len(expected) else f"there are {len(actual)} and {len(expected)} of them"


def _are_equal(one: Any, other: Any) -> bool:
    # pandas.NA answers with itself.
    return any(outcome is True or outcome is np.True_ for outcome in (one == other, (one != one) & (other != other)))


def columns_of(table: Any) -> list[tuple[Any, Any]] | None:
    """The label and values of each column of a table. As one array, they would lose their own dtypes."""
    library = library_of(table)
    if library == "pandas" and table.ndim == 2:
        return list(table.items())
    if library in ("polars", "pyarrow") and (names := getattr(table, _LABELS[library][0], None)) is not None:
        return [(name, table[name]) for name in names]
    return None


def values_of(labelled: Any) -> Any:
    """As an array. What pandas marks as missing is masked out or None: NaN would make floats of the integers."""
    if not getattr(labelled, "hasnans", False) or isinstance(labelled.dtype, np.dtype):
        return np.asarray(labelled)
    missing, dtype = np.asarray(labelled.isna()), getattr(labelled.dtype, "numpy_dtype", np.dtype(object))
    if dtype.kind in "biuf":
        return np.ma.array(labelled.to_numpy(dtype, na_value=dtype.type(0)), mask=missing)
    return np.where(missing, None, labelled.to_numpy(object))
