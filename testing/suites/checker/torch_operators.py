"""torch's own operators, which the checker must accept with its default settings."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from devtest import Input


@dataclass(frozen=True)
class Operator:
    """`function` is its own reference. Each input is a shape, `(shape, options)` or an `Input`."""

    function: Callable
    inputs: tuple
    backward: bool = True

    def __call__(self, **arguments):
        return self.function(*arguments.values())

    def arguments(self, dtype):
        def spec(given):
            if isinstance(given, Input):
                return given
            shape, options = given if isinstance(given[-1], dict) else (given, {})
            return Input(shape, dtype, requires_grad=self.backward, **options)

        return {name: spec(given) for name, given in zip("abcd", self.inputs, strict=False)}


def operator(function, *inputs, backward=True):
    return Operator(function, inputs, backward)


def indices(shape, high):
    return Input(shape, torch.int64, low=0, high=high)


M = (33, 65)
POSITIVE = (M, {"low": 1e-3})
IMAGE = (2, 4, 9, 10)

OPERATORS = {
    "add": operator(torch.add, M, M),
    "sub_broadcast": operator(torch.sub, M, (65,)),
    "mul": operator(torch.mul, M, M),
    "div": operator(torch.div, M, POSITIVE),
    "addcmul": operator(torch.addcmul, M, M, M),
    "lerp": operator(lambda a, b: torch.lerp(a, b, 0.3), M, M),
    "hypot": operator(torch.hypot, M, M, backward=False),
    "atan2": operator(torch.atan2, M, M, backward=False),
    "logaddexp": operator(torch.logaddexp, M, M),
    "maximum": operator(torch.maximum, M, M),
    "remainder": operator(torch.remainder, M, (M, {"low": 0.5}), backward=False),
    "exp": operator(torch.exp, M),
    "expm1": operator(torch.expm1, M),
    "log": operator(torch.log, M, backward=False),
    "log1p": operator(torch.log1p, POSITIVE),
    "sqrt": operator(torch.sqrt, POSITIVE),
    "rsqrt": operator(torch.rsqrt, POSITIVE, backward=False),
    "reciprocal": operator(torch.reciprocal, M, backward=False),
    "pow": operator(lambda a: a**3, M, backward=False),
    "sin": operator(torch.sin, M),
    "tan": operator(torch.tan, M, backward=False),
    "tanh": operator(torch.tanh, M),
    "erf": operator(torch.erf, M),
    "lgamma": operator(torch.lgamma, POSITIVE),
    "floor": operator(torch.floor, M),
    "sigmoid": operator(torch.sigmoid, M),
    "relu": operator(F.relu, M),
    "gelu": operator(F.gelu, M),
    "gelu_tanh": operator(lambda a: F.gelu(a, approximate="tanh"), M),
    "silu": operator(F.silu, M),
    "mish": operator(F.mish, M),
    "softplus": operator(F.softplus, M),
    "glu": operator(F.glu, (33, 64)),
    "sum": operator(torch.sum, (70, 301)),
    "sum_rows": operator(lambda a: a.sum(1), (7, 3001)),
    "sum_columns": operator(lambda a: a.sum(0), (3001, 7)),
    "mean": operator(lambda a: a.mean(1), (7, 1001)),
    "prod": operator(lambda a: a.prod(1), ((33, 9), {"low": 0.5, "high": 2})),
    "var": operator(lambda a: a.var(1), (7, 1001)),
    "std": operator(lambda a: a.std(0), M),
    "norm": operator(lambda a: torch.linalg.vector_norm(a, dim=1), (7, 1001)),
    "amax": operator(lambda a: a.amax(1), M),
    "argmax": operator(lambda a: a.argmax(1), M, backward=False),
    "logsumexp": operator(lambda a: a.logsumexp(1), M),
    "cumsum": operator(lambda a: a.cumsum(1), (5, 700)),
    "sort": operator(lambda a: a.sort(dim=1, stable=True), M),
    "softmax": operator(lambda a: a.softmax(1), (7, 1001)),
    "log_softmax": operator(lambda a: a.log_softmax(1), (7, 1001)),
    "layer_norm": operator(lambda a, b, c: F.layer_norm(a, (257,), b, c), (9, 257), (257,), (257,)),
    "rms_norm": operator(lambda a, b: F.rms_norm(a, (257,), b, 1e-6), (9, 257), (257,)),
    "rms_norm_default_eps": operator(lambda a: F.rms_norm(a, (65,)), M),
    "group_norm": operator(lambda a: F.group_norm(a, 2), IMAGE),
    "batch_norm": operator(lambda a: F.batch_norm(a, None, None, training=True), IMAGE),
    "normalize": operator(F.normalize, M),
    "cosine_similarity": operator(F.cosine_similarity, M, M),
    "cross_entropy": operator(lambda a, b: F.cross_entropy(a, b, reduction="none"), M, indices(33, 65)),
    "l1_loss": operator(F.l1_loss, M, M),
    "dot": operator(torch.dot, (5000,), (5000,)),
    "mv": operator(torch.mv, (17, 600), (600,)),
    "mm": operator(torch.mm, (17, 300), (300, 19)),
    "bmm": operator(torch.bmm, (3, 9, 65), (3, 65, 10)),
    "linear": operator(F.linear, (17, 130), (19, 130), (19,)),
    "conv1d": operator(lambda a, b: F.conv1d(a, b, padding=2), (2, 6, 31), (5, 6, 4)),
    "conv2d": operator(lambda a, b: F.conv2d(a, b, dilation=2), IMAGE, (5, 4, 3, 2)),
    "conv_transpose2d": operator(lambda a, b: F.conv_transpose2d(a, b, stride=2), IMAGE, (4, 3, 3, 2)),
    "avg_pool2d": operator(lambda a: F.avg_pool2d(a, 3), IMAGE),
    "max_pool2d": operator(lambda a: F.max_pool2d(a, 2), IMAGE),
    "interpolate": operator(lambda a: F.interpolate(a, scale_factor=2, mode="bilinear"), IMAGE),
    "attention": operator(F.scaled_dot_product_attention, (1, 2, 17, 32), (1, 2, 40, 32), (1, 2, 40, 32)),
    "causal_attention": operator(
        lambda a, b, c: F.scaled_dot_product_attention(a, b, c, is_causal=True), *[(1, 2, 33, 16)] * 3
    ),
    "embedding": operator(F.embedding, indices((5, 7), 33), M),
    "gather": operator(lambda a, b: a.gather(1, b), M, indices((33, 9), 65)),
    "index_add": operator(lambda a, b, c: a.index_add(0, b, c), (9, 65), indices(33, 9), M),
}
