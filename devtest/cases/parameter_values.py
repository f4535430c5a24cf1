"""What the values of a case's parameters say of it: its device, its dtypes, and which case it is."""

import enum
import functools
import hashlib
import os
import re
import types
from collections.abc import Mapping
from typing import Any

import torch

from devtest.cases import dtype_names
from devtest.cases.case import Case
from devtest.hardware import registry
from devtest.results import CaseId
from devtest.tensors.formats import dtype_name

_MOST_SHOWN = 300
_MOST_DEPTH = 4
_NAMED_BY_VALUE = (int, torch.dtype, float, str, torch.device)
_DEVICE = re.compile(r"([a-z][a-z0-9_]*)(?::\d+)?")


def with_given(case: Case, given: Mapping[str, Any]) -> Case:
    """A case, with the parameters that another tool passes it: pytest's or absl's."""
    if not given:
        return case
    dtypes = case.dtype_names or tuple(filter(None, (_dtype_in(name, value) for name, value in given.items())))
    own_device = "" if case.device else case.own_device or device_among(given)
    return case._replace(given=given, dtype_names=tuple(dict.fromkeys(dtypes)), own_device=own_device)


def _dtype_in(name: str, value: object) -> str | None:
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    return dtype_names.single(value) if isinstance(value, str) and name.endswith("dtype") else None


def device_among(arguments: Mapping[str, Any]) -> str:
    """The device that they name, an accelerator before the CPU; or ""."""
    found = set()
    for name, value in arguments.items():
        if isinstance(value, str | torch.device) and (match := _DEVICE.fullmatch(str(value))):
            is_meant = isinstance(value, torch.device) or "dev" in name.lower() or match[1] == "cuda"
            if is_meant and match[1] in registry.backends():
                found.add(match[1])
    return "cuda" if "cuda" in found else min(found - {"cpu"}, default="cpu" if found else "")


def identify(file: str, group: str, case: Case) -> CaseId:
    values, name_by_value = numbered_values(case)
    name = case.named(file, group)
    return name._replace(values=values, name_by_value=name_by_value) if values else name


def numbered_values(case: Case) -> tuple[str, str]:
    """Where a name only numbers a parameter, as `test_f_shape0` does: the values, and the name with them in it."""
    name, shown = case.name, []
    for parameter, value in (*case.arguments.items(), *case.given.items()):
        if not isinstance(value, _NAMED_BY_VALUE) and (number := _numbered(parameter).search(case.name)):
            shown.append(f"{parameter}={_bounded(_stable_text(value, _MOST_DEPTH))}")
            name = name.replace(number[0], shown[-1], 1)
    if label := case.test.numbered_name:
        shown = [f"{key}={_bounded(_stable_text(each, _MOST_DEPTH))}" for key, each in case.given.items()]
        name = name.replace(label, f"{label.rstrip('0123456789')}({', '.join(shown)})", 1)
    return (", ".join(shown), name) if shown else ("", "")


@functools.cache
def _numbered(parameter: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=[-_\[]){re.escape(parameter)}\d+(?![a-zA-Z0-9])")


def _bounded(text: str) -> str:
    if len(text) <= _MOST_SHOWN:
        return text
    return f"{text[:_MOST_SHOWN]}... #{hashlib.blake2b(text.encode(errors='replace'), digest_size=4).hexdigest()}"


def _stable_text(value: Any, depth: int) -> str:
    """Like `repr`, without what differs between processes: addresses, paths, the order of a set, random data."""

    def listed(items: Any) -> list[str]:
        return [_stable_text(each, depth - 1) for each in items]

    if isinstance(value, os.PathLike) or (isinstance(value, str) and value.startswith("/")):
        return f".../{os.path.basename(value)}"
    if value is None or isinstance(value, (*_NAMED_BY_VALUE, complex, bytes, enum.Enum, range, slice)):
        return repr(value)
    if hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, type):
        is_nested = getattr(value, "is_nested", False)
        return f"{type(value).__name__}({'...' if is_nested else list(value.shape)}, {value.dtype})"
    if depth == 0:
        return "..."
    if isinstance(value, tuple | list):
        items = ", ".join(listed(value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' if len(value) == 1 else ''})"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(listed(value)))}}}"
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(map(': '.join, zip(listed(value), listed(value.values()), strict=True))))}}}"
    if isinstance(value, functools.partial):
        return f"partial({', '.join(listed([value.func, value.args, value.keywords]))})"
    if isinstance(value, types.FunctionType) and "<" in value.__qualname__:
        return f"{value.__name__} at line {value.__code__.co_firstlineno}"
    if isinstance(name := getattr(value, "__name__", None), str):
        return name
    if " object at 0x" in (text := repr(value)):
        public = {key: each for key, each in getattr(value, "__dict__", {}).items() if not key.startswith("_")}
        return f"{type(value).__name__}({', '.join(map('='.join, zip(public, listed(public.values()), strict=True)))})"
    return re.sub(r" at 0x[0-9a-f]+", "", text)
