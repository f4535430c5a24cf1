"""What an operator and its parameters are called."""

import contextlib
import functools
import inspect
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def module_of(function: Any) -> torch.nn.Module | None:
    """The module that it is, or is a method of."""
    function = function.func if isinstance(function, functools.partial) else function
    owner = function.__self__ if inspect.ismethod(function) else function
    return getattr(owner, "_orig_mod", owner) if isinstance(owner, torch.nn.Module) else None


def _schema(op: Any) -> Any:
    """That of an operator of torch.library. Of several overloads, the default."""
    if isinstance(op, CustomOpDef):
        op = op._opoverload
    if isinstance(op, torch._ops.OpOverloadPacket):
        op = getattr(op, "default" if "default" in op.overloads() else op.overloads()[0])
    return op._schema if isinstance(op, torch._ops.OpOverload) else None


def _autograd_function(op: Any) -> Any:
    owner = getattr(op, "__self__", None)
    return owner if isinstance(owner, type) and issubclass(owner, torch.autograd.Function) else None


def name_of(op: Any) -> str:
    op = op.func if isinstance(op, functools.partial) else op
    if schema := _schema(op):
        return str(schema.name)
    named = _autograd_function(op) or (op if (module := module_of(op)) is None else module)
    return str(getattr(named, "__name__", type(named).__name__)).replace("<lambda>", "op")


def _parameters(op: Any) -> list[inspect.Parameter]:
    if function := _autograd_function(op):
        has_context = function.setup_context is torch.autograd.Function.setup_context
        return _parameters(function.forward)[1 if has_context else 0 :]
    if isinstance(op, torch.nn.Module):
        op = getattr(op, "_orig_mod", op).forward
    with contextlib.suppress(TypeError, ValueError):  # torch's built-in functions have no signature
        return list(inspect.signature(op).parameters.values())
    return []


def keywords_of(op: Any) -> set[str]:
    schema = _schema(op)
    return {each.name for each in (schema.arguments if schema else _parameters(op))}


def positional_names(op: Any, count: int) -> list[str]:
    """Those of its first `count` parameters, as far as it tells them."""
    if schema := _schema(op):
        return [argument.name for argument in schema.arguments if not argument.kwarg_only][:count]
    parameters = _parameters(op)
    names = [each.name for each in parameters if each.kind in _POSITIONAL][:count]
    rest = [each.name for each in parameters if each.kind is inspect.Parameter.VAR_POSITIONAL and each.name != "args"]
    return names + [f"{name}[{index}]" for name in rest for index in range(count - len(names))]
