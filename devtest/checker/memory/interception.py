"""Shows each new tensor to a listener, whether Python or C++ asked for it.

`empty_like`, `zeros`, `clone` and the rest all come down to three of torch's operators. Those get a kernel under a
dispatch key that is on only while someone listens. A dispatch mode would see them too, but under one `torch.compile`
runs eagerly and many of torch's operators take another path, so other code would be checked than callers run.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from devtest.checker.specs import can_be_guarded

_KEY_NAME = "TESTING_ONLY_GenericMode"


@dataclass(frozen=True)
class Listener:
    on_new: Callable[[torch.Tensor], None]
    """May give the tensor other memory."""
    before_resize: Callable[[torch.Tensor, Sequence[int]], None]


_by_thread: dict[int, Listener] = {}


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    key, _ = _dispatch_key()
    thread = threading.get_ident()
    outer, _by_thread[thread] = _by_thread.get(thread), listener
    try:
        with torch._C._IncludeDispatchKeyGuard(key):
            yield
    finally:
        del _by_thread[thread]
        _by_thread.update({thread: outer} if outer else {})


def listening_keys() -> Any:
    return torch._C.DispatchKeySet(_dispatch_key()[0])


def may_be_touched(value: Any) -> bool:
    """Not where a transform, a tracer or a graph would take our work for the caller's."""
    if torch._C._are_functorch_transforms_active() or torch.compiler.is_compiling() or torch._C._is_tracing():
        return False
    return can_be_guarded(value) and not (value.is_cuda and torch.cuda.is_current_stream_capturing())


def _listener_for(tensor: torch.Tensor) -> Listener | None:
    if not may_be_touched(tensor):
        return None
    # A backward pass on a GPU runs on a thread of autograd's.
    return _by_thread.get(threading.get_ident()) or next(reversed(_by_thread.values()), None)


def _allocate(keys: Any, operator: Callable[..., torch.Tensor], /, *args: Any, **kwargs: Any) -> torch.Tensor:
    with torch._C._ExcludeDispatchKeyGuard(keys), torch._C.DisableTorchFunction():
        tensor = operator(*args, **kwargs)
        if not kwargs.get("pin_memory") and (listener := _listener_for(tensor)):
            with torch._C._DisableTorchDispatch():
                listener.on_new(tensor)
    return tensor


def _resize(keys: Any, tensor: torch.Tensor, size: Sequence[int], /, **kwargs: Any) -> torch.Tensor:
    with torch._C._ExcludeDispatchKeyGuard(keys), torch._C.DisableTorchFunction():
        if listener := _listener_for(tensor):
            with torch._C._DisableTorchDispatch():
                listener.before_resize(tensor, size)
        torch.ops.aten.resize_.default(tensor, size, **kwargs)
    return tensor


@functools.cache
def _dispatch_key() -> tuple[Any, list[torch.library.Library]]:
    """The kernels stay registered for as long as their libraries live."""
    key = torch._C._parse_dispatch_key(_KEY_NAME)
    assert key is not None
    keys, others, aten = (
        torch._C.DispatchKeySet(key),
        torch.library.Library("_", "IMPL"),
        torch.library.Library("aten", "IMPL"),
    )
    others.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    for operator in (torch.ops.aten.empty.memory_format, torch.ops.aten.empty_strided.default):
        aten.impl(operator, functools.partial(_allocate, keys, operator), _KEY_NAME)
    aten.impl(torch.ops.aten.resize_.default, functools.partial(_resize, keys), _KEY_NAME)
    # Higher-order operators, such as flex_attention, dispatch in Python and keep lists of their own.
    torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(key)
    for higher in torch._ops._higher_order_ops.values():
        higher.non_fallthrough_keys = higher.non_fallthrough_keys.remove(key)
    # After a graph break Dynamo would compile the kernels. `torch.compiler.disable` takes a second to import.
    frames = torch._C._dynamo.eval_frame
    for kernel in (_allocate, _resize):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(kernel.__code__, frames._FrameExecStrategy(skip, skip))
    return key, [others, aten]
