"""Turns a test into its cases: one for each dtype and each combination of parameters, under PyTorch's names."""

import dataclasses
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from devtest.cases import absl_parameters
from devtest.cases.case import Case, Test
from devtest.cases.dtype_names import dtype_name
from devtest.cases.marks import Choice, Decorator, DtypeVariant, Marks, class_marks, marks_of
from devtest.cases.variants import MAX_CASES
from devtest.hardware import registry
from devtest.hardware.requirement import EVERY_DEVICE
from devtest.settings import UsageError

__unittest = __tracebackhide__ = True

Function = Callable[..., Any]

_NEVER_RUNS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def parameters_of(function: Function) -> Mapping[str, inspect.Parameter]:
    """Those after `self`, if it has one."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code and code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] == ("self",):
        return {}
    return {name: each for name, each in inspect.signature(function).parameters.items() if name != "self"}


def is_generic(function: Function) -> bool:
    """Whether it cannot run until it is given a device or a dtype."""
    function, given, named = absl_parameters.unbind(function) or (function, (), {})
    parameters = list(parameters_of(function).values())
    unfilled = [each.name for each in parameters if each.default is each.empty and each.name not in named]
    marks = marks_of(function)
    takes_device = len(unfilled) > len(given) and bool({"device", "devices"}.intersection(unfilled) - marks.parameters)
    return takes_device or bool(marks.dtypes)


def describe(owner: type | None, source_name: str, function: Function) -> Test:
    """What a function's decorators, devtest's and unittest's, and its signature say."""
    marks = class_marks(owner) | marks_of(function)
    for each in (owner, function):
        if getattr(each, "__unittest_skip__", False):
            marks = Marks(skips=((EVERY_DEVICE, getattr(each, "__unittest_skip_why__", "") or "skipped"),)) | marks
        if getattr(each, "__unittest_expecting_failure__", False):
            marks = Marks(expected_failures=(EVERY_DEVICE,)) | marks
    parameters = parameters_of(function)
    device_parameter = next((name for name in ("device", "devices") if name in parameters), None)
    flags = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_flags", 0)
    mistake = None
    if flags & _NEVER_RUNS and not (flags & inspect.CO_COROUTINE and hasattr(owner, "asyncSetUp")):
        mistake = f"{source_name} yields or is async, so its body never runs: remove that, or use @parametrize."
    return Test(source_name, function, marks, device_parameter, mistake)


def expand(owner: type | None, name: str, function: Function, device: str | None) -> Iterator[Case]:
    """The cases of a method of `owner` (or of a function) on `device`; with None, over its parameters only."""
    function, bound = _open_absl(function)
    source_name = f"{owner.__name__}.{name}" if owner else name
    test = describe(owner, source_name, function)
    axes = test.marks.axes
    variants: Sequence[DtypeVariant | None] = _dtype_variants(test, device) if device else [None]
    if not variants:
        mistake = f"{source_name} lists no dtype for {device}: list one, or skip it there."
        yield Case(f"{name}_{device}", dataclasses.replace(test, mistake=mistake), device, {})
        return
    _check_axes(source_name, axes, variants)

    decorated: dict[tuple[Decorator, ...], Test] = {(): test}
    dtype_choices = [_dtype_choice(variant) for variant in _as_backend_wants(source_name, variants, device)]
    for choices in itertools.product(*axes):
        stem, arguments = name, bound
        decorators: tuple[Decorator, ...] = ()
        for choice in choices:
            stem += f"_{choice.name}" if choice.name else ""
            arguments = {**arguments, **choice.arguments}
            decorators = choice.decorators + decorators
        if decorators not in decorated:
            decorated[decorators] = describe(owner, source_name, _apply(decorators, function))
        for suffix, extra, dtypes in dtype_choices:
            if not dtypes:
                suffix, _, dtypes = _dtype_choice(arguments.get("dtypes", arguments.get("dtype")))
            full_name = f"{stem}_{device}{suffix}" if device else stem
            yield Case(full_name, decorated[decorators], device, {**arguments, **extra}, dtypes)


def _open_absl(function: Function) -> tuple[Function, Mapping[str, Any]]:
    """absl's positional values go, in order, to the parameters that devtest does not fill."""
    if not (unbound := absl_parameters.unbind(function)):
        return function, {}
    function, values, named = unbound
    marks = marks_of(function)
    ours = {"device", "devices", *(["dtype", "dtypes"] if marks.dtypes else []), *marks.parameters}
    free = [name for name in parameters_of(function) if name not in ours]
    if len(values) > len(free):
        raise UsageError(f"{function.__qualname__} is given the values {values!r}, but has room for {len(free)}.")
    return function, {**dict(zip(free, values, strict=False)), **named}


def _apply(decorators: Sequence[Decorator], function: Function) -> Function:
    # unittest.expectedFailure changes the function that it is given, which the other cases share.
    copy = functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))
    return functools.reduce(lambda inner, decorator: decorator(inner), decorators, copy)


def _dtype_variants(test: Test, device: str) -> Sequence[DtypeVariant | None]:
    parameters = parameters_of(test.function)
    own = marks_of(test.function).dtypes
    if len(dict(own)) < len(own):
        raise UsageError(f"{test.source_name} has two dtype lists for the same device: merge them.")
    from_class = test.marks.dtypes[: len(test.marks.dtypes) - len(own)]
    if EVERY_DEVICE in dict(own) or not {"dtype", "dtypes"}.intersection(parameters):
        from_class = ()
    declared = dict(from_class[::-1] + own)
    if not declared:
        return [None]
    if EVERY_DEVICE not in declared:
        raise UsageError(f"{test.source_name} lists dtypes only for {', '.join(declared)}: add @dtypes for the rest.")
    variants = declared.get(device, declared[EVERY_DEVICE])
    if any(isinstance(each, tuple) for each in variants) and "dtype" in parameters and "dtypes" not in parameters:
        raise UsageError(
            f"{test.source_name} takes `dtype`, but a tuple in @dtypes is one variant and arrives as `dtypes`: "
            "unpack it, as in @dtypes(*floating_types())."
        )
    return variants


def _as_backend_wants(
    source_name: str, variants: Sequence[DtypeVariant | None], device: str | None
) -> Sequence[DtypeVariant | None]:
    if device is None or variants == [None]:
        return variants
    backend = registry.backends()[device]
    singles = [each for each in variants if isinstance(each, torch.dtype)]
    tuples = [each for each in variants if isinstance(each, tuple) and {*each} <= {*backend.dtypes(source_name, each)}]
    return [*dict.fromkeys(backend.dtypes(source_name, singles) if singles else ()), *tuples]


def _dtype_choice(variant: object) -> tuple[str, dict[str, Any], tuple[torch.dtype, ...]]:
    """A variant's part of the name, its argument and its dtypes."""
    if isinstance(variant, torch.dtype):
        return f"_{dtype_name(variant)}", {"dtype": variant}, (variant,)
    if isinstance(variant, list | tuple) and all(isinstance(each, torch.dtype) for each in variant):
        return "".join(f"_{dtype_name(each)}" for each in variant), {"dtypes": variant}, tuple(variant)
    return "", {}, ()


def _check_axes(source_name: str, axes: Sequence[Sequence[Choice]], variants: Sequence[DtypeVariant | None]) -> None:
    sizes = [len(variants), *map(len, axes)]
    if math.prod(sizes) > MAX_CASES:
        product = " x ".join(str(size) for size in sizes if size > 1)
        raise UsageError(f"{source_name} expands to {product} cases, over the limit of {MAX_CASES}: use fewer values.")
    names = [name for axis in axes for name in axis[0].arguments] + ["dtype"] * (variants != [None])
    if repeated := {name for name in names if names.count(name) > 1}:
        raise UsageError(f"{source_name} gets {', '.join(sorted(repeated))} from two decorators: keep one.")
