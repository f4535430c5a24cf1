"""Shows each tensor that one of torch's operators computes, such as `x * 2`. Those allocate past the dispatcher.

This takes a dispatch mode, under which other code may run than callers run. So only one run uses it.
"""

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from devtest.checker.memory.interception import may_be_touched


class _Mode(TorchDispatchMode):
    def __init__(self, on_computed: Callable[[torch.Tensor], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._on_computed = on_computed

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """To skip it, torch would import it, which takes a second."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if func.namespace != "aten" and given and not types:
            keys = functools.reduce(operator.or_, map(torch._C._dispatch_keys, given))
            with self:  # to see inside a custom op
                below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.Python)
                return func.redispatch(keys & below, *args, **kwargs or {})
        made = func(*args, **kwargs or {})
        for tensor in tree_leaves(made):
            if may_be_touched(tensor) and all(tensor is not each for each in given):
                self._on_computed(tensor)
        return made


@contextlib.contextmanager
def watching(on_computed: Callable[[torch.Tensor], None]) -> Iterator[None]:
    """`on_computed` may give the tensor other memory."""
    # Dynamo would mark the code that it meets under a mode as never to be compiled.
    eagerly = torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else contextlib.nullcontext()
    with eagerly, _Mode(on_computed):
        yield
