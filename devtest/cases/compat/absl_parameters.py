"""Opens up tests made by `absl.testing.parameterized`, which leaves no way to pass them a device.

absl has no public interface for this; testing/unit/cases/expansion_test.py fails if its insides change.
"""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from devtest.cases.choice import Function


def is_unexpanded(test: object) -> bool:
    return type(test).__name__ == "_ParameterizedTestIter"


def decorated(test: Any, decorate: Callable[[Function], Function]) -> Any:
    """`test` with a decorator moved under absl's."""
    test = copy.copy(test)
    test._test_method = decorate(test._test_method)
    return test


def expand(name: str, test: Any) -> Iterator[tuple[str, Function]]:
    """The methods that absl's metaclass would make of `test`, by name."""
    test = copy.copy(test)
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
