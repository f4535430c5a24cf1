"""Reads and restores torch's TF32 switches. They form a tree, in which one that is "none" follows its parent."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

_C: Any = torch._C
_get, _set = _C._get_fp32_precision_getter, _C._set_fp32_precision_setter

_ROOT = ("generic", "all")
_PARENTS_FIRST = [_ROOT, *itertools.product(("cuda", "mkldnn"), ("all", "matmul", "conv", "rnn"))]
_CUDNN = ("conv", "rnn")

_made_to_follow: set[str] = set()


class Precisions(NamedTuple):
    values: list[str]
    following: list[str]
    """cuDNN's operations that a change of the root would reach."""
    older_matmul: str | None
    older_cudnn: bool | None


def get() -> Precisions:
    values = list(itertools.starmap(_get, _PARENTS_FIRST))
    _set(*_ROOT, "ieee")
    following = [each for each in _CUDNN if each in _made_to_follow or _get("cuda", each) == "ieee"]
    _set(*_ROOT, values[0])
    return Precisions(values, following, _older(_C._get_float32_matmul_precision), _older(_C._get_cudnn_allow_tf32))


def _older(getter: Callable[[], Any]) -> Any:
    """torch refuses to read an older switch while a newer one disagrees with it."""
    try:
        return getter()
    except RuntimeError:
        return None


def put(was: Precisions) -> None:
    if was.older_matmul is not None:
        _C._set_float32_matmul_precision(was.older_matmul)
    if was.older_cudnn is not None:
        _C._set_cudnn_allow_tf32(was.older_cudnn)
    _made_to_follow.clear()
    for key, value in zip(_PARENTS_FIRST, was.values, strict=True):
        _set(*key, "none")
        if _get(*key) != value:
            _set(*key, value)
    for operation in was.following:
        if _get("cuda", operation) == "tf32" != _get("cuda", "all"):
            _imitate_initial_state()
            _made_to_follow.add(operation)


@functools.cache
def _imitate_initial_state() -> None:
    """cuDNN's switches start as "tf32, unless a parent is set", a state to which torch has no way back."""

    def set_switch(backend: str, operation: str, value: str) -> None:
        if _get("cuda", "all") == "none":
            # The older switch does not come through here.
            _made_to_follow.intersection_update(each for each in _CUDNN if _get("cuda", each) == "tf32")
        _set(backend, operation, value)
        if backend == "cuda":
            _made_to_follow.discard(operation)
        for each in _made_to_follow:
            _set("cuda", each, "tf32" if _get("cuda", "all") == "none" else "none")

    _C._set_fp32_precision_setter = set_switch
