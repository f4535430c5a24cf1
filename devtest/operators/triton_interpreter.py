"""Where Triton's interpreter, which runs kernels on the CPU, differs from a compiled kernel."""

import contextlib
import os
import sys
from typing import Any
from unittest import mock

import torch

_MODULE = "triton.runtime.interpreter"


def is_in_use() -> bool:
    return os.environ.get("TRITON_INTERPRET", "0") != "0" and _MODULE in sys.modules


def hidden_from_compiler() -> contextlib.AbstractContextManager[Any]:
    """Or `torch.compile` would trace the interpreter's own Python, and fail in it."""
    if not is_in_use():
        return contextlib.nullcontext()
    kernel = sys.modules[_MODULE].InterpretedFunction
    return mock.patch.object(kernel, "run", torch.compiler.disable(kernel.run))
