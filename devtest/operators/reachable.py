"""What an operator's code refers to. Cases are made while a file is imported, when no kernel may run to find out."""

import contextlib
import functools
import inspect
import types
from typing import Any

# What is called without being named: the passes of an autograd function or a module, and a decorated Triton kernel.
_ENTRY_POINTS = ("forward", "backward", "fn")
_MOST_STEPS = 12


def reaches(op: Any, kinds: type | tuple[type, ...]) -> bool:
    """Whether the names in its code, followed from one function to the next, lead to a value of such a type."""
    reached: list[tuple[Any, tuple[str, ...]]] = [(op, _ENTRY_POINTS)]
    seen: set[tuple[int, tuple[str, ...]]] = set()
    for _ in range(_MOST_STEPS):
        if any(isinstance(value, kinds) for value, _ in reached):
            return True
        fresh = {key: (value, names) for value, names in reached if (key := (id(value), names)) not in seen}
        seen.update(fresh)
        reached = [each for value, names in fresh.values() for each in _referents(value, names)]
    return False


def _referents(value: Any, names: tuple[str, ...]) -> list[tuple[Any, tuple[str, ...]]]:
    """What a value may lead to, each with the attributes that the code which holds it could ask for."""
    if isinstance(value, types.FunctionType):
        if (value.__module__ or "").partition(".")[0] in ("torch", "triton") and not hasattr(value, "__wrapped__"):
            return []
        names = (*value.__code__.co_names, *_ENTRY_POINTS)
        found = [value.__globals__.get(name) for name in names] + list(value.__defaults__ or ())
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            found += [cell.cell_contents for cell in value.__closure__ or ()]
    elif isinstance(value, tuple):
        found = list(value)
    elif isinstance(value, functools.partial):
        found = [value.func, *value.args]
    elif isinstance(value, types.MethodType | staticmethod):
        found = [value.__func__, getattr(value, "__self__", None)]
    else:
        found = [inspect.getattr_static(value, name, None) for name in names]
    return [(each, names) for each in found if each is not None]
