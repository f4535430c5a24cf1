"""How a broken kernel joins the gallery, and the references and arguments that several share."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from devtest import Bug, Input, Output


@dataclass(frozen=True)
class Broken:
    bug: Bug
    make_op: Callable[[], Callable]
    """Some keep state, so each check gets a new one."""
    reference: Callable
    arguments: dict


GALLERY = {}


def broken(bug, reference, *, factory=False, **arguments):
    def register(function):
        GALLERY[function.__name__] = Broken(bug, function if factory else lambda: function, reference, arguments)

    return register


def raw(tensor, count=None, start=0):
    """What a kernel sees through the tensor's pointer."""
    return tensor.as_strided((tensor.numel() if count is None else count,), (1,), tensor.storage_offset() + start)


def truncated(values):
    """float32 to bfloat16, by dropping the low bits."""
    return (values.contiguous().view(torch.int32) >> 16).short().view(torch.bfloat16)


def row_sums(x):
    return x.sum(1)


def doubled(x):
    return 2 * x


def softmax(x):
    return x.softmax(-1)


def rms_norm(x):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def matmul(a, b):
    return a @ b


MATRIX = {"x": Input((33, 25)), "out": Output((33, 25))}
ROWS = {"x": Input((33, 25)), "out": Output((33,))}
VECTOR = {"x": Input((1001,)), "out": Output((1001,))}
