"""Suspends the modes of torch and of the CPU that would change a comparison's verdict."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch
from torch._C import _len_torch_dispatch_stack, _len_torch_function_stack
from torch.overrides import _pop_mode_temporarily
from torch.utils._python_dispatch import _disable_current_modes

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_LEAST_NORMAL = sys.float_info.min


def without_modes(compare: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A mode is often the thing under test, so it must not do the arithmetic. And after `set_flush_denormal(True)`,
    or a library built with fast math, the CPU takes a subnormal for zero.
    """

    @functools.wraps(compare)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        is_flushing = _LEAST_NORMAL / 2 == 0
        if not (is_flushing or _len_torch_dispatch_stack() or _len_torch_function_stack()):
            return compare(*args, **kwargs)
        with contextlib.ExitStack() as suspended:
            for _ in range(_len_torch_function_stack()):
                suspended.enter_context(_pop_mode_temporarily())
            suspended.enter_context(_disable_current_modes())
            if is_flushing:
                torch.set_flush_denormal(False)
                suspended.callback(torch.set_flush_denormal, True)
            return compare(*args, **kwargs)

    return call
