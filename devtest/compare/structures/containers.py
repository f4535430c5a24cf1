"""Walks two nested structures side by side, and reports every leaf that differs."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from devtest.compare.dense.reading import has_torch_dtype
from devtest.compare.options import Options
from devtest.compare.structures import labels
from devtest.compare.structures.leaves import TENSORS, Problem, compare_leaves
from devtest.compare.structures.literals import MAX_DEPTH, is_sequence, too_deep
from devtest.compare.structures.tensors import differs, is_meta

# Bad leaves past the first few are only named, and past many more only counted.
_EXPLAINED, _NAMED = 10, 1000

_SEQUENCES = (Sequence, torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ParameterList, torch.ScriptList, Subset)
_MAPPINGS = (Mapping, torch.nn.ModuleDict, torch.nn.ParameterDict, torch.ScriptDict)
# Two values of one of these types that are == pass under any options.
_PLAIN = frozenset((int, bool, str, bytes, type(None), range, torch.dtype, torch.device, torch.Size))
_PLAIN_OR_FLOAT = _PLAIN | {float}
_FLAT = frozenset((tuple, list, torch.Size))
_LEAVES = frozenset((torch.Tensor, torch.nn.Parameter, int, float, bool, complex))

# The steps from the root: a field's name as a string, or a key or index in a tuple of one.
_Path = tuple[str | tuple[Any], ...]
_Child = tuple[str | tuple[Any], Any, Any]


def are_plainly_equal(actual: Any, expected: Any, equal_nan: object) -> bool:
    """A quick yes for plain values and flat lists of them. False decides nothing."""
    kind = type(actual)
    if kind in _PLAIN_OR_FLOAT and kind is type(expected):
        return bool(actual == expected)
    if kind in _FLAT and type(expected) in _FLAT:
        kinds = [*map(type, actual)]
        # Inside a list, a NaN equals itself.
        plain = _PLAIN_OR_FLOAT if equal_nan else _PLAIN
        return plain.issuperset(kinds) and kinds == [*map(type, expected)] and tuple(actual) == tuple(expected)
    return False


def compare_nested(actual: Any, expected: Any, options: Options) -> str | None:
    """The message for all that differs, or None."""
    failures: list[tuple[_Path, Problem]] = []
    _walk(actual, expected, (), options, failures)
    if not failures:
        return None
    parts = [f"{len(failures)} items differ."] if len(failures) > 1 else []
    for path, problem in failures[:_EXPLAINED]:
        text = problem() if callable(problem) else str(problem)
        if len(failures) > 1:
            parts.append(f"Item {_spell(path) or 'at the top'}: {text}")
        else:
            parts += [text, f"The failure occurred for item {_spell(path)}"] if path else [text]
    if rest := failures[_EXPLAINED:]:
        unnamed = f", and {len(rest) - _NAMED} more" if len(rest) > _NAMED else ""
        parts.append(f"Also different: {', '.join(_spell(path) for path, _ in rest[:_NAMED])}{unnamed}")
    return "\n\n".join(parts)


def _spell(path: _Path) -> str:
    return "".join(f".{step}" if isinstance(step, str) else f"[{step[0]!r}]" for step in path)


def _walk(actual: Any, expected: Any, path: _Path, options: Options, failures: list[tuple[_Path, Problem]]) -> None:
    if len(path) > MAX_DEPTH:
        raise too_deep()
    if are_plainly_equal(actual, expected, options.equal_nan):
        return
    problem, children = _open(actual, expected, options)
    if problem:
        failures.append((path, problem))
    for step, left, right in children:
        _walk(left, right, (*path, step), options, failures)


def _open(actual: Any, expected: Any, options: Options) -> tuple[Problem, Iterable[_Child]]:
    """What is wrong at this level, and the pairs below it."""
    if type(actual) in _LEAVES and type(expected) in _LEAVES and not _is_nested(actual) and not _is_nested(expected):
        return compare_leaves(actual, expected, options), ()
    if type(actual) in _FLAT and type(expected) in _FLAT:
        return _open_sequences(actual, expected)
    if isinstance(actual, _MAPPINGS) and isinstance(expected, _MAPPINGS):
        return _open_mappings(actual, expected)
    if problem := labels.label_mismatch(actual, expected):
        return problem, ()
    if (columns := labels.columns_of(actual)) and (others := labels.columns_of(expected)):
        return None, (((name,), one, other) for (name, one), (_, other) in zip(columns, others, strict=True))
    actual, expected = _as_array(actual, options), _as_array(expected, options)
    if _is_numeric(actual) and _is_numeric(expected):
        return compare_leaves(actual, expected, options), ()
    if _holds_objects(actual) or _holds_objects(expected):
        if any(_is_nested(x) or is_meta(x) for x in (actual, expected)):
            return "A nested or meta tensor does not match an array of objects.", ()
        both = isinstance(actual, TENSORS) and isinstance(expected, TENSORS)
        if both and (problem := differs("shape", tuple(actual.shape), tuple(expected.shape))):
            return problem, ()
        if both and (problem := differs("dtype.names", _field_names(actual), _field_names(expected))):
            return problem, ()
        if both and (fields := _field_names(actual)):
            return None, (((name,), actual[name], expected[name]) for name in fields)
        # A tensor stays whole, so that its tolerances apply to the numbers beside it.
        actual, expected = (x if _is_numeric(x) and not _is_masked(x) else _elements(x) for x in (actual, expected))
    if _is_nested(actual) != _is_nested(expected) and (_is_sequence(actual) or _is_sequence(expected)):
        actual, expected = (x.unbind() if _is_nested(x) else x for x in (actual, expected))

    if _is_sequence(actual) and _is_sequence(expected) and not (type(actual) is type(expected) is bytes):
        return _open_sequences(actual, expected)
    if isinstance(actual, _MAPPINGS) and isinstance(expected, _MAPPINGS):  # in arrays of one object
        return _open_mappings(actual, expected)
    if _is_record(actual) and _is_record(expected):
        if type(actual) is not type(expected):
            return differs("type", type(actual), type(expected)), ()
        names = [field.name for field in dataclasses.fields(actual) if field.compare]
        # A field with init=False may never have been set.
        left, right = ([name for name in names if hasattr(record, name)] for record in (actual, expected))
        children = ((name, getattr(actual, name), getattr(expected, name)) for name in left if name in right)
        return differs("fields that are set", left, right), children
    return compare_leaves(actual, expected, options), ()


def _open_sequences(actual: Any, expected: Any) -> tuple[Problem, Iterable[_Child]]:
    if len(actual) != len(expected):
        return f"The length of the sequences mismatch: {len(actual)} != {len(expected)}", ()
    # Indexing would take quadratic time in a deque.
    return None, (((at,), one, other) for at, one, other in zip(range(len(actual)), actual, expected, strict=False))


def _open_mappings(actual: Any, expected: Any) -> tuple[Problem, Iterable[_Child]]:
    actual_keys, expected_keys = dict.fromkeys(actual.keys()), dict.fromkeys(expected.keys())
    if actual_keys.keys() == expected_keys.keys():
        problem = labels.label_mismatch(actual, expected)
    else:
        problem = (
            "The keys of the mappings do not match:\n"
            f"Missing from actual: {[key for key in expected_keys if key not in actual_keys]}\n"
            f"Only in actual: {[key for key in actual_keys if key not in expected_keys]}"
        )
    return problem, (((key,), actual[key], expected[key]) for key in actual_keys if key in expected_keys)


def _as_array(value: Any, options: Options) -> Any:
    if isinstance(value, np.matrix):  # which stays two-dimensional whatever is done to it
        return np.asarray(value)
    if labels.library_of(value):
        return labels.values_of(value)
    is_array_like = hasattr(type(value), "__array__") and not isinstance(value, (*TENSORS, np.generic))
    return np.asarray(value) if is_array_like and options.assertion != "equal" else value


def _is_numeric(value: object) -> bool:
    """Whether it is a tensor, or an array of a dtype that torch has."""
    return has_torch_dtype(value) if isinstance(value, np.ndarray) else isinstance(value, torch.Tensor)


def _holds_objects(value: object) -> bool:
    """Whether it is an array whose elements must be taken one by one. Masked elements become None."""
    return isinstance(value, np.ndarray) and (not has_torch_dtype(value) or _is_masked(value))


def _field_names(values: Any) -> tuple[str, ...] | None:
    return getattr(values.dtype, "names", None)


def _elements(value: Any) -> Any:
    """Those of an array, as nested lists or one level down."""
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind in "mM" and not _is_masked(value):
        return list(value) if value.ndim else value[()]  # tolist() would drop the unit, and turn NaT into None
    return value.tolist()


def _is_masked(array: Any) -> bool:
    return isinstance(array, np.ndarray) and bool(np.any(getattr(array, "mask", False)))


def _is_nested(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_nested


def _is_sequence(value: object) -> bool:
    return is_sequence(value, _SEQUENCES)


def _is_record(value: object) -> bool:
    """Whether it is a dataclass instance whose author wrote no __eq__."""
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return False
    code = getattr(type(value).__eq__, "__code__", None)
    return code is None or (code.co_filename == "<string>" and code.co_qualname.startswith("__create_fn__"))
