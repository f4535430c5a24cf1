"""Compares two tensors or arrays: first their attributes, then their values."""

import sys
from typing import Any

import torch

from devtest.compare.dense.packed import Packed
from devtest.compare.dense.reading import READABLE, SPARSE_LAYOUTS, Dense, dtype_of, strides_of
from devtest.compare.engine import COPIED_REGION, compare_dense, find_mismatches
from devtest.compare.mismatches import Mismatches
from devtest.compare.options import Dtypes, Options
from devtest.compare.rule import Rule
from devtest.tensors.groups import is_quantized

_CPU = torch.device("cpu")


def compare_tensors(actual: Dense, expected: Dense, options: Options) -> str | None:
    """What is wrong, or None."""
    if type(actual) is torch.Tensor and type(expected) is torch.Tensor and _are_alike(actual, expected, options):
        dtypes = (actual.dtype, actual.dtype)
        rule = options.rule(*dtypes)
        return explain(compare_dense(actual, expected, rule), rule, dtypes, actual.shape, options)

    if not options.allow_subclasses and type(actual) is not type(expected):
        raise TypeError(f"allow_subclasses=False needs one type, but got {type(actual)} and {type(expected)}")
    distributed = sys.modules.get("torch.distributed.tensor")
    if distributed and any(isinstance(values, distributed.DTensor) for values in (actual, expected)):
        return _compare_distributed(actual, expected, distributed.DTensor, options)
    dtypes = (dtype_of(actual), dtype_of(expected))
    if problem := attribute_mismatch(actual, expected, options):
        return problem
    if is_meta(actual):
        return None
    check_holds_values(*dtypes)
    rule = options.rule(*dtypes)
    if isinstance(actual, torch.Tensor) and isinstance(expected, torch.Tensor):
        if actual.is_nested:
            return _compare_nested(actual, expected, rule, options)
        if actual.layout in SPARSE_LAYOUTS and expected.layout in SPARSE_LAYOUTS:
            from devtest.compare.structures.sparse import find_sparse_mismatches

            return explain(find_sparse_mismatches(actual, expected, rule), rule, dtypes, actual.shape, options)
    found = find_mismatches(readable(actual), readable(expected), rule)
    return explain(found, rule, dtypes, actual.shape, options)


def _are_alike(actual: torch.Tensor, expected: torch.Tensor, options: Options) -> bool:
    """Whether this is the usual case, which needs none of the other checks."""
    return (
        (expected.is_cpu if actual.is_cpu else actual.device == expected.device and not actual.is_meta)
        and actual.layout is expected.layout is torch.strided
        and actual.dtype is expected.dtype
        and actual.dtype in READABLE
        and not (actual.is_nested or expected.is_nested or options.check_stride)
        and actual.shape == expected.shape
    )


def explain(found: Mismatches | None, rule: Rule, dtypes: Dtypes, shape: Any, options: Options) -> str | None:
    if found is None or options.forgives(found):
        return None
    from devtest.compare.messages import describe

    text = describe(found, rule, dtypes, shape)
    if options.outliers:
        text += f"\nOutliers allowed: {options.allowed_outliers(found.total)}, none of them NaN or infinite."
    return text


def is_meta(values: Dense) -> bool:
    return isinstance(values, torch.Tensor) and values.is_meta


def densified(values: Dense) -> Dense:
    if not isinstance(values, torch.Tensor) or values.layout == torch.strided:
        return values
    from devtest.compare.structures.sparse import to_dense

    return to_dense(values)


def readable(values: Dense) -> Dense | Packed:
    """As `densified`, but a large sparse tensor waits for the engine's regions."""
    if isinstance(values, torch.Tensor) and values.layout in SPARSE_LAYOUTS and values.numel() > COPIED_REGION:
        from devtest.compare.structures.sparse import by_regions

        return by_regions(values)
    return densified(values)


def check_holds_values(actual: torch.dtype, expected: torch.dtype) -> None:
    for dtype in (actual, expected):
        if dtype not in READABLE and not is_quantized(dtype) and not actual == expected == torch.float4_e2m1fn_x2:
            raise TypeError(f"cannot read the elements of {dtype} as numbers: compare their view(torch.uint8)")


def differs(attribute: str, actual: object, expected: object) -> str | None:
    # The wording is PyTorch's, since tests match on it.
    return (
        None if actual == expected else f"The values for attribute '{attribute}' do not match: {actual} != {expected}."
    )


def attribute_mismatch(actual: Dense, expected: Dense, options: Options) -> str | None:
    left, right = _attributes(actual, options), _attributes(expected, options)
    return next(filter(None, (differs(name, left[name], right[name]) for name in left if name in right)), None)


def _attributes(values: Dense, options: Options) -> dict[str, object]:
    """Those that must match, where both sides have them."""
    tensor = values if isinstance(values, torch.Tensor) else None
    layout = torch.strided if tensor is None else tensor.layout
    is_nested = tensor is not None and tensor.is_nested
    found: dict[str, object] = {"is_nested": is_nested}
    if not is_nested:
        found["shape"] = torch.Size(values.shape)
    elif tensor is not None:
        found["dim()"], found["size(0)"] = tensor.dim(), tensor.size(0)
    if options.assertion != "allclose":
        found["is_quantized"] = tensor is not None and tensor.is_quantized
        if tensor is not None and tensor.is_quantized:
            found["qscheme()"] = tensor.qscheme()
    if options.check_layout:
        found["layout"] = layout
    if options.check_stride and layout == torch.strided and not is_nested:
        found["stride()"] = strides_of(values)
    if options.check_device:
        found["device"] = _CPU if tensor is None else tensor.device
    if options.check_dtype:
        found["dtype"] = dtype_of(values)
    if options.check_coalesced and tensor is not None and tensor.is_sparse:
        found["is_coalesced()"] = tensor.is_coalesced()
    found["is_meta"] = is_meta(values)
    return found


def _compare_nested(actual: torch.Tensor, expected: torch.Tensor, rule: Rule, options: Options) -> str | None:
    from devtest.compare.structures.nested import find_nested_mismatches

    left, right = actual.detach().unbind(), expected.detach().unbind()
    for number, (one, other) in enumerate(zip(left, right, strict=True)):
        if problem := differs(f"[{number}].shape", one.shape, other.shape):
            return problem
    shape = actual.shape if actual.layout == torch.jagged else (len(left),)
    return explain(find_nested_mismatches(left, right, rule), rule, (actual.dtype, expected.dtype), shape, options)


def _compare_distributed(actual: Any, expected: Any, distributed_type: type, options: Options) -> str | None:
    if not (isinstance(actual, distributed_type) and isinstance(expected, distributed_type)):
        raise TypeError("cannot compare a DTensor with a plain tensor: call its full_tensor() or to_local() first")
    left: Any = actual
    right: Any = expected
    for name in ("shape", "placements", "device_mesh"):
        if problem := differs(name, getattr(left, name), getattr(right, name)):
            return problem
    return compare_tensors(left.to_local(), right.to_local(), options)
