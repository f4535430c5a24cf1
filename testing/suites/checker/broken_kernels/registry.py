"""How a broken kernel joins the gallery, and the references and arguments that several share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch

from devtest import Bug, Checker, Input, Output


@dataclass(frozen=True)
class Broken:
    bug: Bug
    make_op: Callable[[], Callable]
    """Some keep state, so each check gets a new one."""
    reference: Callable
    arguments: dict
    positional: tuple = ()
    make_right_op: Callable[[], Callable] | None = None

    def check(self, device, seed=None, right=False):
        op = (self.make_right_op if right else self.make_op)()
        positional = [each.to(device) if isinstance(each, torch.Tensor) else each for each in self.positional]
        return Checker(op, self.reference, device, seed=seed).check(*positional, **self.arguments)


GALLERY = {}


def broken(bug, reference, *, factory=False, **arguments):
    def register(function):
        GALLERY[function.__name__] = Broken(bug, function if factory else lambda: function, reference, arguments)

    return register


def twins(bug, reference, *positional, **arguments):
    """For a function that makes the kernel with its bug, or without."""

    def register(make):
        wrong, right = (functools.partial(make, broken=each) for each in (True, False))
        GALLERY[make.__name__] = Broken(bug, wrong, reference, arguments, positional, right)

    return register


def pointer(tensor, count, start=0):
    """As `raw`, but free of the bounds of the tensor's storage."""
    address, size = tensor.data_ptr() + start * tensor.itemsize, count * tensor.itemsize
    return tensor.new_empty(0).set_(torch._C._construct_storage_from_data_pointer(address, tensor.device, size))


def differentiable(forward, backward):
    """`backward` gets the upstream gradient, then the inputs."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.inputs = [each.detach() for each in inputs]
            return forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.inputs)

    return Function.apply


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


def squared(x):
    return x * x


def softmax(x):
    return x.softmax(-1)


def rms_norm(x):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def matmul(a, b):
    return a @ b


MATRIX = {"x": Input((33, 25)), "out": Output((33, 25))}
ROWS = {"x": Input((33, 25)), "out": Output((33,))}
X, X_WITH_GRAD = Input((33, 25)), Input((33, 25), requires_grad=True)
VECTOR = {"x": Input((1001,)), "out": Output((1001,))}
