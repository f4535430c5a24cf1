"""The device "toy": torch's `privateuseone` slot, filled from Python. It stands for your extension of torch.

Its memory is the host's and its kernels are the CPU's, with three quirks for the backend to describe: it has no
complex numbers, it cannot sort, and its matrix products round their inputs to bfloat16.
"""

import functools
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
SDK_VERSION = "2.4"

_setup_privateuseone_for_python_backend("toy")
torch.get_device_module("toy").synchronize = lambda device=None: None  # Its kernels run at once.
DEVICE = torch.device("toy", 0)
_CPU_KERNEL = torch.DispatchKeySet(torch.DispatchKey.CPU)
_SET_STORAGE = aten.set_.source_Storage_storage_offset
# These touch no data, so the CPU's kernels serve as they are.
_VIEWS = [aten.as_strided.default, aten.view.default, aten._reshape_alias.default, aten.unfold.default, _SET_STORAGE]
_MATRIX_PRODUCTS = {aten.mm, aten.bmm}


def _on_host(value: Any) -> Any:
    """A toy tensor as a CPU tensor over the same memory."""
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not (isinstance(value, torch.Tensor) and value.device == DEVICE):
        return value
    memory = value.untyped_storage().host  # type: ignore[attr-defined]
    return torch.empty(0, dtype=value.dtype).set_(memory, value.storage_offset(), value.shape, value.stride())


def _on_device(host: torch.Tensor, into: torch.Tensor | None = None) -> torch.Tensor:
    """A CPU tensor as a toy tensor over the same memory."""
    if host.is_complex():
        raise TypeError(f"toy has no {host.dtype}")
    memory = host.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), DEVICE, memory.nbytes())
    storage.host = memory  # type: ignore[attr-defined]
    tensor = torch._C._acc.create_empty_tensor((), host.dtype) if into is None else into
    _SET_STORAGE.redispatch(_CPU_KERNEL, tensor, storage, host.storage_offset(), host.shape, host.stride())
    return tensor


def _run(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Every kernel of the device."""
    if op.overloadpacket is aten.sort:
        raise NotImplementedError("toy cannot sort")
    given, structure = pytree.tree_flatten((args, kwargs))
    hosts = [_on_host(value) for value in given]
    args, kwargs = pytree.tree_unflatten(hosts, structure)
    if op.overloadpacket in _MATRIX_PRODUCTS:
        args = tuple(matrix.bfloat16().to(matrix.dtype) for matrix in args)

    def back(host: torch.Tensor) -> torch.Tensor:
        argument = next((value for value, each in zip(given, hosts, strict=True) if each is host), None)
        if argument is None:
            return _on_device(host)
        # The kernel may have resized an argument that it wrote.
        return argument if argument.shape == host.shape else _on_device(host, into=argument)

    return pytree.tree_map_only(torch.Tensor, back, op(*args, **kwargs))


def _copy(source: torch.Tensor, target: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    _on_host(target).copy_(_on_host(source))
    return target


_every_op, _some_ops = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_every_op.fallback(_run, "PrivateUse1")
_some_ops.impl("_copy_from", _copy, "PrivateUse1")
for _view in _VIEWS:
    _some_ops.impl(_view, functools.partial(_view.redispatch, _CPU_KERNEL), "PrivateUse1")
