"""Guard bands and poison for the tensors that the operator allocates itself.

`empty_like`, `zeros`, `clone` and the rest all come down to three of torch's operators, from Python or from C++. Those
get a kernel under a dispatch key that is on only during the call. A dispatch mode would see them too, but under
one `torch.compile` runs eagerly and many of torch's operators take another path, so other code would be checked.
"""

import contextlib
import functools
import inspect
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from devtest.checker.elements import bits_of, cell_dtype
from devtest.checker.memory.guarded import band_for, find_stray
from devtest.checker.memory.recycling import empty
from devtest.checker.results import Bug, Finding
from devtest.checker.specs import can_be_guarded
from devtest.hardware import sanitizers
from devtest.tensors.formats import dtype_name

Poison = Callable[[torch.dtype, int], tuple[int, int]]
"""From a dtype and the number of the allocation, the bits for inside it and for around it."""

_KEY_NAME = "TESTING_ONLY_GenericMode"
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
# Poison would touch every page of a reserve that the operator may barely use.
_LARGEST = 2**30
_MOST_HELD_BYTES = 2**28
_banded: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
_by_thread: dict[int, Callable[[torch.Tensor], None]] = {}


@functools.cache
def _dispatch_key() -> tuple[Any, list[torch.library.Library]]:
    """The kernels stay registered for as long as their libraries live."""
    key = torch._C._parse_dispatch_key(_KEY_NAME)
    assert key is not None
    keys = torch._C.DispatchKeySet(key)

    def allocate(operator: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> torch.Tensor:
        with torch._C._ExcludeDispatchKeyGuard(keys), torch._C.DisableTorchFunction():
            tensor = operator(*args, **kwargs)
            if not kwargs.get("pin_memory"):
                _hand_over(tensor)
        return tensor

    def resize(tensor: torch.Tensor, size: Sequence[int], **kwargs: Any) -> torch.Tensor:
        with torch._C._ExcludeDispatchKeyGuard(keys), torch._C.DisableTorchFunction():
            outgrown = _outgrown_storage(tensor, math.prod(size)) if _is_plain(tensor) else None
            if outgrown is None:
                return torch.ops.aten.resize_.default(tensor, size, **kwargs)
            torch.ops.aten.resize_.default(tensor.set_(), size, **kwargs)
            _hand_over(tensor)
            tensor.untyped_storage()[: outgrown.nbytes()].copy_(outgrown)
        return tensor

    others, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    for operator in (torch.ops.aten.empty.memory_format, torch.ops.aten.empty_strided.default):
        aten.impl(operator, functools.partial(allocate, operator), _KEY_NAME)
    aten.impl(torch.ops.aten.resize_.default, resize, _KEY_NAME)
    # Higher-order operators, such as flex_attention, dispatch in Python and keep lists of their own.
    torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(key)
    for higher in torch._ops._higher_order_ops.values():
        higher.non_fallthrough_keys = higher.non_fallthrough_keys.remove(key)
    return key, [others, aten]


def _is_plain(tensor: torch.Tensor) -> bool:
    """False where a transform, a tracer or a graph would take our work for the operator's."""
    if torch._C._are_functorch_transforms_active() or torch.compiler.is_compiling() or torch._C._is_tracing():
        return False
    return can_be_guarded(tensor) and not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def _outgrown_storage(tensor: torch.Tensor, count: int) -> torch.UntypedStorage | None:
    """Its storage, if that is too small and we may replace it: it is empty or between bands, and has no other user."""
    storage = tensor.untyped_storage()
    is_small = not tensor.storage_offset() and count * tensor.itemsize > storage.nbytes()
    is_alone = torch._C._storage_Use_Count(storage._cdata) <= 2  # the tensor, and this object
    return storage if is_small and is_alone and (storage in _banded or not storage.nbytes()) else None


def _hand_over(tensor: torch.Tensor) -> None:
    # A backward pass on a GPU runs on a thread of autograd's.
    guard = _by_thread.get(threading.get_ident()) or next(reversed(_by_thread.values()), None)
    if guard and _is_plain(tensor):
        with torch._C._DisableTorchDispatch():
            guard(tensor)


def _caller() -> str:
    """The nearest line of Python outside torch and this file, or nothing if that is the checker's own call."""
    frame = inspect.currentframe()
    while frame and (frame.f_code.co_filename.startswith(_TORCH_FOLDER) or frame.f_globals is globals()):
        frame = frame.f_back
    if frame is None or frame.f_globals.get("__name__", "").startswith("devtest."):
        return ""
    return f" at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


@dataclass(frozen=True)
class _Allocation:
    cells: torch.Tensor
    """A band, the tensor, and a band."""
    band: int
    inside: int
    around: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    caller: str
    storage: weakref.ref[torch.UntypedStorage]

    @property
    def bands(self) -> torch.Tensor:
        return self.cells.as_strided((2, self.band), (len(self.cells) - self.band, 1))

    def holds(self, tensor: torch.Tensor) -> bool:
        return tensor.data_ptr() - self.cells.data_ptr() in range(self.cells.nbytes)


class Allocations:
    """Those of all the runs of one check. One that the operator keeps is watched for as long as it lives."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._watched: list[_Allocation] = []
        self._overrun: _Allocation | None = None
        self._count = self._new_bytes = 0
        # On other devices an address may be a handle, which cannot point into a larger block.
        self.has_bands = device.type in ("cpu", "cuda", "xpu") and not sanitizers.checks_bounds(device.type)

    def start_run(self) -> None:
        self._count = 0
        self._forget_freed()

    @contextlib.contextmanager
    def guarding(self, poison: Poison) -> Iterator[None]:
        key, _ = _dispatch_key()
        thread = threading.get_ident()
        outer, _by_thread[thread] = _by_thread.get(thread), functools.partial(self._guard, poison)
        try:
            with torch._C._IncludeDispatchKeyGuard(key):
                yield
        finally:
            del _by_thread[thread]
            _by_thread.update({thread: outer} if outer else {})

    def _guard(self, poison: Poison, tensor: torch.Tensor) -> None:
        size = tensor.untyped_storage().nbytes()
        # One with no elements gets its turn when it is resized.
        if tensor.device != self._device or not 0 < size <= _LARGEST:
            return
        inside, around = poison(tensor.dtype, self._count)
        self._count += 1
        if not self.has_bands:
            bits_of(tensor).fill_(inside)
            return
        if self._new_bytes > _MOST_HELD_BYTES:
            self._overrun = self._overrun or self._first_overrun()
            self._forget_freed()
        band, cell = band_for(size), cell_dtype(tensor.dtype)
        cells = empty([(size + 2 * band) // cell.itemsize], cell, self._device).fill_(around)
        # A storage of its own, so that it starts at offset 0 as every new tensor does.
        storage = cells.untyped_storage()[band : band + size]
        tensor.set_(storage, 0, tensor.shape, tensor.stride())
        _banded.add(storage)
        if inside != around:
            bits_of(tensor).fill_(inside)
        self._new_bytes += cells.nbytes
        self._watched.append(
            _Allocation(
                cells=cells,
                band=band // cell.itemsize,
                inside=inside,
                around=around,
                dtype=tensor.dtype,
                shape=tuple(tensor.shape),
                caller=_caller(),
                storage=weakref.ref(storage),
            )
        )

    def _forget_freed(self) -> None:
        self._watched, self._new_bytes = [each for each in self._watched if each.storage() is not None], 0

    def _first_overrun(self) -> _Allocation | None:
        """It waits for the device once."""
        if not self._watched:
            return None
        ends = torch.stack([end for each in self._watched for end in each.bands.aminmax()]).view(-1, 2).tolist()
        return next((x for x, pair in zip(self._watched, ends, strict=True) if set(pair) != {x.around}), None)

    def poison_in(self, tensor: torch.Tensor) -> int | None:
        """The bits that it started with, if it is one of these."""
        return next((each.inside for each in self._watched if each.holds(tensor)), None)

    def find_overwrite(self, outputs: Mapping[str, torch.Tensor]) -> Finding | None:
        """`outputs` lend their names to the allocations that hold them."""
        found, self._overrun = self._overrun or self._first_overrun(), None
        if found is None:
            return None
        changed, parts = found.cells != found.around, 2 if found.dtype.is_complex else 1
        changed[found.band : -found.band] = False
        found.bands.fill_(found.around)
        stray = find_stray(changed, parts, found.band // parts, (len(changed) - 2 * found.band) // parts)
        unnamed = f"a {dtype_name(found.dtype)} tensor of shape {found.shape}"
        name = next((name for name, tensor in outputs.items() if found.holds(tensor)), unnamed)
        return Finding(
            Bug.OUT_OF_BOUNDS_WRITE,
            f"The operator wrote {stray.amount('element')} outside {name}, {stray.where}.\n"
            f"It allocated that tensor itself{found.caller}.",
        )
