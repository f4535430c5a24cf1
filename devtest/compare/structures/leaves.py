"""Compares two things that are not both containers."""

import enum
import functools
import math
import unittest
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from devtest.compare.dense.packed import QUANTIZED_STORAGE, Packed
from devtest.compare.dense.reading import MAX_DIMENSIONS, Dense, dtype_of, to_lists
from devtest.compare.dense.tiles import Tile, extents_of, unravel, whole_of
from devtest.compare.dense.verdicts import Array
from devtest.compare.engine import COPIED_REGION, find_mismatches
from devtest.compare.mismatches import Mismatches, Sample
from devtest.compare.options import Options
from devtest.compare.rule import Number, Rule
from devtest.compare.structures import literals
from devtest.compare.structures.masked import compare_masked, is_masked, without_mask
from devtest.compare.structures.tensors import (
    check_holds_values,
    compare_tensors,
    densified,
    differs,
    explain,
    is_meta,
    readable,
)

# What is wrong. A function puts off the wording, which a long list of bad numbers would mostly not show.
Problem = str | Callable[[], str] | None

TENSORS = (torch.Tensor, np.ndarray)
_STORAGES = (torch.TypedStorage, torch.UntypedStorage)
# Their equality is identity, and is meant.
_SINGLETONS = (enum.Enum, type, torch.dtype, torch.layout, torch.memory_format, torch.qscheme)
_SINGLE_PRECISION = {torch.float64: torch.float32, torch.complex128: torch.complex64}


def compare_leaves(actual: Any, expected: Any, options: Options) -> Problem:
    if type(actual) is type(expected) is torch.Tensor:
        return compare_tensors(actual, expected, options)
    is_tensor = isinstance(actual, TENSORS), isinstance(expected, TENSORS)
    if is_tensor[0] and is_tensor[1]:
        compare = compare_masked if is_masked(actual) or is_masked(expected) else compare_tensors
        return compare(actual, expected, options)
    if is_tensor[0] or is_tensor[1]:
        other = expected if is_tensor[0] else actual
        if literals.is_number(other) or literals.is_sequence(other):
            return _compare_with_literal(actual if is_tensor[0] else expected, other, is_tensor[0], options)
    elif literals.is_number(actual) and literals.is_number(expected):
        own = [dtype for dtype in map(literals.own_dtype, (actual, expected)) if dtype]
        return _compare_numbers(literals.to_number(actual), literals.to_number(expected), own, options)
    if actual is None or expected is None:
        return None if actual is expected else f"None mismatch: {_brief(actual)} is not {_brief(expected)}"
    if isinstance(actual, _STORAGES) and isinstance(expected, _STORAGES):
        return compare_tensors(_storage_values(actual), _storage_values(expected), options)
    return _compare_objects(actual, expected, options)


def _compare_numbers(actual: Number, expected: Number, own: list[torch.dtype], options: Options) -> Problem:
    """`own` has the dtypes of the tensors or numpy scalars that they came from, whose tolerances apply."""
    if options.assertion == "close" and options.check_dtype and type(actual) is not type(expected):
        return differs("type", type(actual).__name__, type(expected).__name__)
    if actual == expected:
        return None
    dtypes = (literals.dtype_of_number(actual), literals.dtype_of_number(expected))
    if torch.bool in dtypes:
        return f"Booleans mismatch: {_show(actual)} is not {_show(expected)}"
    if own:
        dtypes = (own[0], own[-1])
    # As in PyTorch, a Python float has float64's tolerances in assert_close alone.
    is_single = not own and options.assertion != "close"
    rule = options.rule(*(_SINGLE_PRECISION.get(dtype, dtype) if is_single else dtype for dtype in dtypes))
    if rule.accepts(actual, expected):
        return None
    from devtest.compare.messages import describe

    return functools.partial(describe, Mismatches.of_samples([Sample((), actual, expected)], 1, rule), rule, dtypes)


def _compare_with_literal(tensor: Dense, literal: Any, tensor_is_actual: bool, options: Options) -> Problem:
    """A tensor or array against a number or nested sequences of numbers, which have no dtype or device to check."""

    def in_order(of_tensor: Any, of_literal: Any) -> tuple[Any, Any]:
        return (of_tensor, of_literal) if tensor_is_actual else (of_literal, of_tensor)

    if isinstance(tensor, torch.Tensor) and tensor.is_nested:
        return differs("is_nested", *in_order(True, False))
    if isinstance(tensor, torch.masked.MaskedTensor):
        if (data := without_mask(tensor)) is None:
            return f"A tensor with elements that are masked out is not {_brief(literal)}."
        tensor = data
    if is_meta(tensor):
        return differs("is_meta", *in_order(True, False))
    dtype, shape, size = dtype_of(tensor), tuple(tensor.shape), math.prod(tensor.shape)
    check_holds_values(dtype, torch.float64)
    if options.assertion == "equal" and size and not literals.is_sequence(literal):
        if size > 1:
            raise ValueError(f"only a tensor of one element compares with a number, but this one has shape {shape}")
        number, other = literals.to_number(densified(tensor)), literals.to_number(literal)
        number = int(number) if isinstance(number, bool) and not isinstance(other, bool) else number
        if number != other and options.rtol is options.atol is None and isinstance(other, float | complex):
            other = literals.rounded_to(dtype, np.array([other]), [other]).item()
        return _compare_numbers(*in_order(number, other), [dtype], options)

    rule, whole = options.rule(dtype, dtype), whole_of(shape)

    def unpack(region: Tile) -> Array:
        numbers = literals.flatten(literal, shape, region)
        if numbers is None or len(shape) >= MAX_DIMENSIONS or (values := literals.to_exact_array(numbers)) is None:
            raise _NoArrayError
        values = values if options.assertion == "close" else literals.rounded_to(dtype, values, numbers)
        return values.reshape(extents_of(region, shape))

    try:
        values = Packed(shape, unpack) if size > COPIED_REGION else unpack(whole)
        found = find_mismatches(*in_order(readable(tensor), values), rule)
    except _NoArrayError:
        if (numbers := literals.flatten(literal, shape, whole)) is None:
            problem = differs("shape", *in_order(torch.Size(shape), torch.Size(literals.apparent_shape(literal))))
            return problem or f"A tensor of shape {shape} is not {_brief(literal)}, which is ragged or not numbers."
        pairs = zip(*in_order(to_lists(densified(tensor), flat=True), numbers), strict=True)
        found = _mismatches_one_by_one(list(pairs), shape, rule)
    return explain(found, rule, (dtype, dtype), shape, options)


class _NoArrayError(Exception):
    """A list is ragged, or has items that no numpy dtype holds."""


def _mismatches_one_by_one(pairs: list[tuple[Any, ...]], shape: Sequence[int], rule: Rule) -> Mismatches | None:
    """For numbers that no array can hold."""
    bad = [Sample(unravel(at, shape), *pair) for at, pair in enumerate(pairs) if not rule.accepts(*pair)]
    return Mismatches.of_samples(bad, len(pairs), rule) if bad else None


def _storage_values(storage: Any) -> torch.Tensor:
    dtype = storage.dtype if isinstance(storage, torch.TypedStorage) else torch.uint8
    memory = getattr(storage, "_untyped_storage", storage)  # untyped() warns
    return torch.empty(0, dtype=QUANTIZED_STORAGE.get(dtype, dtype), device=memory.device).set_(memory)


def _compare_objects(actual: Any, expected: Any, options: Options) -> Problem:
    actual, expected = (
        literals.to_number(x) if isinstance(x, np.generic) and literals.is_number(x) else x for x in (actual, expected)
    )
    if options.assertion != "equal" and not _have_equality(actual, expected):
        raise TypeError(f"cannot compare a {type(actual).__name__} with a {type(expected).__name__} by value")
    if any(isinstance(value, (*TENSORS, np.generic)) for value in (actual, expected)):
        # Their own == would broadcast, so only the other side is asked: it may be a matcher such as mock.ANY.
        ours, other = (actual, expected) if isinstance(actual, (*TENSORS, np.generic)) else (expected, actual)
        outcome = other.__eq__(ours) if not isinstance(other, type) else False
        return None if outcome is True or outcome is np.True_ else f"{_brief(actual)} != {_brief(expected)}"
    outcome = actual == expected
    if isinstance(outcome, TENSORS) and math.prod(outcome.shape) != 1:
        raise TypeError(f"== on a {type(actual).__name__} gives many answers: compare the tensors that it holds")
    if outcome:
        return None
    if isinstance(actual, str) and isinstance(expected, str):
        from devtest.compare.structures.text import text_difference

        return functools.partial(text_difference, actual, expected)
    try:
        unittest.TestCase().assertEqual(actual, expected)  # for its diff of sets
    except AssertionError as error:
        return str(error)
    return f"{_brief(actual)} != {_brief(expected)}"


def _have_equality(actual: object, expected: object) -> bool:
    """Whether == says something about their values."""
    if isinstance(actual, TENSORS) or isinstance(expected, TENSORS):
        return False
    if isinstance(actual, _SINGLETONS) and isinstance(expected, _SINGLETONS):
        return True
    if isinstance(actual, type) or isinstance(expected, type):
        return False
    return actual.__eq__(expected) is not NotImplemented or expected.__eq__(actual) is not NotImplemented


def _show(number: Number) -> str:
    from devtest.compare.messages import show

    return show(number)


def _brief(value: object) -> str:
    text = _show(value) if type(value) is int else repr(value)  # repr refuses a very long integer
    return text if len(text) <= 200 else text[:200] + "..."
