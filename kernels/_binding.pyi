"""The extension that is built from binding/. operators.h there has each function's arguments."""

from collections.abc import Callable
from typing import Any

def __getattr__(name: str) -> Callable[..., Any]: ...
