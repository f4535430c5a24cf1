"""Opens up tests made by `absl.testing.parameterized`, which leaves no way to pass them a device.

absl has no public interface for this; testing/unit/cases/expansion/expansion_test.py fails if its insides change.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from devtest.cases.choice import Function

_OWN_ATTRIBUTES = ("_test_method", "testcases", "_naming_type", "_original_name", "__name__", "__wrapped__")


def is_unexpanded(test: Any) -> bool:
    """Also true of what a decorator above absl's has made of one, if that used `functools.wraps`."""
    return _is_absls(test) or (hasattr(test, "_naming_type") and _is_absls(inspect.unwrap(test, stop=_is_absls)))


def _is_absls(test: object) -> bool:
    return type(test).__name__ == "_ParameterizedTestIter"


def decorated(test: Any, decorate: Callable[[Function], Function]) -> Any:
    """`test` with a decorator moved under absl's."""
    test = _with_decorators_inside(test)
    test._test_method = decorate(test._test_method)
    return test


def _with_decorators_inside(test: Any) -> Any:
    """A copy of absl's object, as if the decorators above it had been written below it."""
    inner = inspect.unwrap(test, stop=_is_absls)
    method, moved = inner._test_method, copy.copy(inner)
    if test is not inner:
        # Their wrappers call absl's object, which only raises; from now on it calls the test.
        inner.__class__ = type(type(inner).__name__, (type(inner),), {"__call__": staticmethod(method)})
    added = {name: value for name, value in vars(test).items() if name not in _OWN_ATTRIBUTES}
    if test is not inner or added:
        called = method if test is inner else test

        @functools.wraps(method)
        def outer(*args: Any, **kwargs: Any) -> Any:
            return called(*args, **kwargs)

        vars(outer).update(added)
        moved._test_method = outer
        for name in added:
            vars(moved).pop(name, None)
    return moved


def expand(name: str, test: Any) -> Iterator[tuple[str, Function]]:
    """The methods that absl's metaclass would make of `test`, by name."""
    test = _with_decorators_inside(test)
    test._original_name = name
    for index, method in enumerate(test):
        yield (method.__name__ if hasattr(method, "__x_use_name__") else f"{name}{index}"), method


def unbind(method: Function) -> tuple[Function, Sequence[Any], Mapping[str, Any]] | None:
    """The function and arguments that one of absl's methods calls, or None if `method` is not one."""
    if getattr(getattr(method, "__code__", None), "co_name", "") != "bound_param_test":
        return None
    bound = inspect.getclosurevars(method).nonlocals
    function, values = bound["test_method"], bound["testcase_params"]
    if isinstance(values, Mapping):
        return function, (), values
    is_several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    return function, tuple(values) if is_several else (values,), {}


def is_numbered(method: Function) -> bool:
    """Whether absl has named one of its methods by the position of its parameters."""
    return hasattr(method, "__x_params_repr__")
