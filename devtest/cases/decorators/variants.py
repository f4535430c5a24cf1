"""Decorators that multiply a test: over dtypes and over parameters."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from devtest.cases.choice import Choice
from devtest.cases.compat import pytorch_protocols
from devtest.cases.marks import Decorator, Marks, mark
from devtest.cases.selection import device_names
from devtest.hardware.requirement import EVERY_DEVICE
from devtest.settings import UsageError
from devtest.tensors.formats import dtype_name

MAX_CASES = 250_000
"""Of one test on one device."""

Dtypes = torch.dtype | Sequence[torch.dtype] | set[torch.dtype] | frozenset[torch.dtype]


def dtypes(*variants: Dtypes, device_type: str = EVERY_DEVICE) -> Decorator:
    """Runs a test once for each dtype, passed as `dtype`.

    Args:
        variants: The dtypes. A tuple of dtypes is one variant, and is passed as `dtypes`.
        device_type: The one device that they are for. By default, every device.
    """
    listed: list[Any] = []
    for variant in variants:
        if isinstance(variant, set | frozenset):
            listed += sorted(variant, key=str)
        else:
            listed.append(tuple(variant) if isinstance(variant, list | tuple) else variant)
    for variant in listed:
        if not all(isinstance(each, torch.dtype) for each in (variant if isinstance(variant, tuple) else [variant])):
            raise UsageError(
                f"@dtypes takes torch dtypes, as in @dtypes(torch.float, *integral_types()), not {variant!r}."
            )
    (device,) = [device_type] if device_type == EVERY_DEVICE else device_names(device_type)
    unique = tuple(dict.fromkeys(listed))
    return mark(Marks(dtypes=((device, unique),)))


def dtypesIfCPU(*variants: Dtypes) -> Decorator:
    """On the CPU, uses `variants` in place of those that `dtypes` gives."""
    return dtypes(*variants, device_type="cpu")


def dtypesIfCUDA(*variants: Dtypes) -> Decorator:
    """On CUDA, uses `variants` in place of those that `dtypes` gives."""
    return dtypes(*variants, device_type="cuda")


@dataclass(frozen=True)
class subtest:
    """A value for `parametrize` with a name or decorators of its own.

    Args:
        arg_values: The value, or a tuple of them if there are several arguments.
        name: Its part of the case's name.
        decorators: Applied to this case alone.
    """

    arg_values: Any
    name: str | None = None
    decorators: Sequence[Decorator] | None = None


def parametrize(arg_str: str, arg_values: Iterable[Any], name_fn: Callable[..., str] | None = None) -> Decorator:
    """Runs a test once for each value. Stacked, they give every combination.

    Args:
        arg_str: the arguments' names, such as "n" or "rows, columns".
        arg_values: a value, or with several names a tuple, for each case; or a `subtest`.
        name_fn: makes a case's part of the name from its values.
    """
    names = arg_str.replace(",", " ").split()
    if isinstance(arg_values, set | frozenset):
        arg_values = sorted(arg_values, key=_stable_order)
    values = list(itertools.islice(arg_values, MAX_CASES + 1))
    if not names:
        return mark(Marks(axes=((Choice("", {}),),)))
    if not values:
        # Not raised here: the list may be empty only on a machine that skips the test.
        mistake = f"has no values for {arg_str!r} (a used-up generator?), so it would never run: list one, or skip it."
        return mark(Marks(axes=((Choice("", dict.fromkeys(names)),),), mistake=mistake))
    axis = tuple(_choice(index, names, value, name_fn) for index, value in enumerate(values))
    decorator = mark(Marks(axes=(axis,)))
    vars(decorator)["_parametrize_test"] = pytorch_protocols.as_parametrizer(axis)
    return decorator


def _stable_order(value: object) -> str:
    # A function's repr holds its address, which differs between shards.
    return getattr(value, "__qualname__", None) or repr(value)


def _choice(index: int, names: list[str], value: Any, name_fn: Callable[..., str] | None) -> Choice:
    name, decorators = None, None
    # By name: lists in torch.testing._internal hold its own class.
    if isinstance(value, subtest) or type(value).__name__ == "subtest":
        value, name, decorators = value.arg_values, value.name, value.decorators
    values = tuple(value) if len(names) > 1 and isinstance(value, Iterable) else (value,)
    if len(values) != len(names):
        raise UsageError(
            f"@parametrize names {len(names)} arguments ({', '.join(names)}), but has the value {value!r}."
        )
    arguments = dict(zip(names, values, strict=True))
    if not name:
        name = name_fn(*values) if name_fn else "_".join([_label(index, *item) for item in arguments.items()])
    # unittest's loader would take a dot for the start of an attribute.
    return Choice(str(name).replace(".", "_"), arguments, (lambda _: decorators,) if decorators else ())


def _label(index: int, name: str, value: Any) -> str:
    if isinstance(value, int | float | str):
        return f"{name}_{value!s}".replace(".", "_")
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    if type(value).__name__ in ("OpInfo", "ModuleInfo"):
        return str(value.formatted_name)
    return str(value) if isinstance(value, torch.device) else f"{name}{index}"
