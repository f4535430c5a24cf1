"""torch's unary, binary, reduction and normalization operators, each declared as its own reference."""

import torch
import torch.nn.functional as F

from devtest import Input, Operator, slowTest
from devtest.operators.aspects import ASPECTS

DTYPES = [torch.float32, torch.bfloat16]
POSITIVE, UNIT = dict(low=0.05), dict(low=-0.95, high=0.95)
SUMS_IN_16_BITS = ("layer_norm", "prod")
"""Bugs of torch's on the CPU, which docs/operators.md lists."""
ON_CUDA = ("relu", "add", "amax", "softmax", "layer_norm")
"""One of each kind, since each takes tensors of many GiB there."""
TORCH_OPERATORS: dict[str, Operator] = {}


def look_up(name):
    return next(getattr(module, name) for module in (torch, F, torch.special) if hasattr(module, name))


def declare(name, function, arguments, **sizes):
    sizes = sizes or dict(m=8, n=128)
    dtypes = {"cpu": DTYPES[:1] if name in SUMS_IN_16_BITS else DTYPES} | ({"cuda": DTYPES} if name in ON_CUDA else {})
    decorators = {} if name == "relu" else {aspect.name: slowTest for aspect in ASPECTS if "_" not in aspect.name}
    TORCH_OPERATORS[name] = Operator(
        function, function, arguments, sizes=sizes, dtypes=dtypes, name=name, decorators=decorators
    )


def unary(names, grad=True, **domain):
    for name in names.split():
        declare(
            name,
            lambda x, name=name: look_up(name)(x),
            lambda m, n, dtype: dict(x=Input((m, n), dtype, requires_grad=grad, **domain)),
        )


def binary(names, grad=True, left=None, right=None):
    for name in names.split():
        declare(
            name,
            lambda x, y, name=name: look_up(name)(x, y),
            lambda m, n, dtype: dict(
                x=Input((m, n), dtype, requires_grad=grad, **left or {}),
                y=Input((n,), dtype, requires_grad=grad, **right or {}),
            ),
        )


def reduction(names, grad=True, **domain):
    for name in names.split():
        declare(
            name,
            lambda x, dim, name=name: look_up(name)(x, dim=dim),
            lambda m, n, dim, dtype: dict(x=Input((m, n), dtype, requires_grad=grad, **domain), dim=dim),
            m=8,
            n=128,
            dim=[1, 0],
        )


unary("abs neg exp exp2 expm1 sin cos tan sinh cosh tanh atan asinh sigmoid erf erfc square sinc reciprocal")
unary("relu relu6 gelu silu mish elu selu celu leaky_relu softplus softsign hardtanh hardsigmoid hardswish")
unary("logsigmoid tanhshrink softshrink hardshrink nan_to_num")
unary("log log2 log10 log1p sqrt rsqrt lgamma digamma", **POSITIVE)
unary("asin acos atanh erfinv", **UNIT)
unary("floor ceil round trunc frac sign isnan signbit", grad=False)
binary("add sub mul maximum minimum fmax fmin atan2 hypot logaddexp logaddexp2 copysign")
binary("div", right=POSITIVE)
binary("xlogy", right=POSITIVE)
binary("pow", left=dict(low=0.05, high=8), right=dict(low=-4, high=4))
binary("fmod remainder floor_divide", grad=False, right=POSITIVE)
binary("eq lt heaviside", grad=False)
reduction("sum nansum mean nanmean var std logsumexp cumsum logcumsumexp softmax log_softmax normalize")
reduction("prod cumprod", low=0.9, high=1.1)
reduction("amax amin argmax argmin aminmax count_nonzero any all", grad=False)
declare(
    "vector_norm",
    lambda x, order: torch.linalg.vector_norm(x, order, 1),
    lambda m, n, order, dtype: dict(x=Input((m, n), dtype, requires_grad=True), order=order),
    m=8,
    n=128,
    order=[2, 1, 3],
)


def rows(m, n, dtype):
    return dict(
        x=Input((m, n), dtype, requires_grad=True),
        w=Input((n,), dtype, requires_grad=True),
        b=Input((n,), dtype, requires_grad=True),
    )


def channels(batch, c, length, dtype):
    return rows(batch, c, dtype) | dict(x=Input((batch, c, length), dtype, requires_grad=True))


declare("layer_norm", lambda x, w, b: F.layer_norm(x, w.shape, w, b), rows)
declare("rms_norm", lambda x, w, b: F.rms_norm(x, w.shape, w, 1e-6) + b, rows)
for name, function in {
    "batch_norm": lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
    "instance_norm": lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
    "group_norm": lambda x, w, b: F.group_norm(x, 2, w, b),
    "local_response_norm": lambda x, w, b: F.local_response_norm(x, 3) * w[:, None] + b[:, None],
}.items():
    declare(name, function, channels, batch=4, c=8, length=64)
