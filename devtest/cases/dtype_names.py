"""Dtypes as people type them: `half`, `fp16`, `torch.float`, `Float32`, `floating`."""

import functools
import re
from collections.abc import Sequence

import torch

from devtest.settings import unknown
from devtest.tensors.formats import dtype_name

_SHORT = {
    "bfloat16": "bf16",
    "complex64": "c64",
    "complex128": "c128",
    "float16": "fp16 f16",
    "float32": "fp32 f32 single",
    "float64": "fp64 f64",
    "int8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "uint8": "u8 byte",
}
_HOLDS_NO_VALUES = r"bit.*|u?int[1-7]"


@functools.cache
def _meanings() -> dict[str, frozenset[str]]:
    single = {name.lower(): dtype_name(value) for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
    single |= {short: single[name] for name, shorts in _SHORT.items() for short in shorts.split()}
    every = frozenset(single.values())

    def starting(*prefixes: str) -> frozenset[str]:
        return frozenset(name for name in every if name.startswith(prefixes))

    groups = {
        "all": every,
        "floating": starting("float", "bfloat"),
        "complex": starting("complex", "bcomplex"),
        "integral": starting("int", "uint"),
        "integer": starting("int", "uint"),
        "unsigned": starting("uint"),
        "float8": starting("float8"),
        "fp8": starting("float8"),
        "quantized": starting("qint", "quint"),
    }
    return {name: frozenset([dtype]) for name, dtype in single.items()} | groups


def _meaning(word: str) -> frozenset[str]:
    name = word.lower().removeprefix("torch.")
    if name not in _meanings():
        raise unknown("dtype", name, sorted(each for each in _meanings() if not re.fullmatch(_HOLDS_NO_VALUES, each)))
    return _meanings()[name]


def single(word: str) -> str | None:
    """torch's name for the one dtype that a word means, if it does."""
    meant = _meanings().get(word.lower().removeprefix("torch."), frozenset())
    return min(meant) if len(meant) == 1 else None


def parse(words: Sequence[str]) -> tuple[frozenset[str], frozenset[str]]:
    """By torch's names: the dtypes that `words` ask for, and those that they leave out with a "-"."""
    wanted = [_meaning(word) for word in words if not word.startswith("-")]
    left_out = [_meaning(word[1:]) for word in words if word.startswith("-")]
    return frozenset().union(*wanted), frozenset().union(*left_out)
