"""Every operator, declared once. The other Python tests hold only what is particular to these kernels."""

import torch
import torch.nn.functional as F

from devtest import InOut, Input, Operator, Output, instantiate_operator_tests, slowTest
from kernels import ops

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
# Long enough for several threads, or several blocks, to share the work.
LONG = 300_001
TRANSFORMS = ["gradients", "registration", "compile", "autocast", "vmap", "graph"]


def declare(op, reference, arguments, sizes, **options):
    # Compiling takes most of a second for each dtype, and binding_test.py compiles a whole program.
    options = dict(dtypes=FLOATS, supports=TRANSFORMS, decorators={"compile": slowTest}, deterministic=True) | options
    return Operator(op, reference, arguments, sizes=sizes, **options)


def differentiated(dtype, **shapes):
    return {name: Input(shape, dtype, requires_grad=True) for name, shape in shapes.items()}


EXACT = dict(special_values=True, tolerance={"out": 0})
CHOOSES = dict(special_values=True, tolerance={"result": 0})

MATH = [
    declare(
        lambda out, value, n: ops.fill(out, value),
        lambda value, n: torch.full((n,), value, dtype=torch.float64),
        lambda n, dtype: dict(out=Output((n,), dtype), value=0.1, n=n),
        dict(n=LONG),
        name="fill",
        **EXACT,
    ),
    declare(
        ops.copy_vector,
        lambda x: x,
        lambda n, dtype: dict(x=Input((n,), dtype), out=Output((n,), dtype)),
        dict(n=LONG),
        **EXACT,
    ),
    declare(
        ops.elemwise_max,
        lambda a, b: a.maximum(b),
        lambda n, dtype: differentiated(dtype, a=(n,), b=(n,)),
        dict(n=LONG),
        **CHOOSES,
    ),
    declare(ops.reduce_min, lambda x: x.min(), lambda n, dtype: differentiated(dtype, x=(n,)), dict(n=LONG), **CHOOSES),
    declare(ops.reduce_max, lambda x: x.max(), lambda n, dtype: differentiated(dtype, x=(n,)), dict(n=LONG), **CHOOSES),
    declare(
        ops.add_striped_batch,
        lambda x, y, stripe, batch: y + F.pad(x, (0, batch * stripe - len(x))).view(batch, stripe)[:, : len(y)].sum(0),
        lambda n, batch, dtype: dict(
            x=Input((max(batch * (n + 2) - 2, 0),), dtype), y=InOut((n,), dtype), stripe=n + 2, batch=batch
        ),
        dict(n=1024, batch=8),
        special_values=True,
    ),
]


def gemm(a, b, trans_a, trans_b, alpha, beta, c=0):
    return alpha * ((a.mT if trans_a else a) @ (b.mT if trans_b else b)) + beta * c


def gemm_arguments(batch, m, n, k, mode, dtype):
    trans_a, trans_b, beta = mode
    return dict(
        a=Input((batch, k, m) if trans_a else (batch, m, k), dtype),
        b=Input((batch, n, k) if trans_b else (batch, k, n), dtype),
        # As an Output it starts as NaN, which a beta of 0 must not let through.
        c=(InOut if beta else Output)((batch, m, n), dtype),
        trans_a=trans_a,
        trans_b=trans_b,
        alpha=1.5,
        beta=beta,
    )


MODES = [(False, False, 0), (False, True, -0.5), (True, False, -0.5), (True, True, 0)]
MATH.append(declare(ops.gemm_batched, gemm, gemm_arguments, dict(batch=2, m=32, n=32, k=64, mode=MODES)))


def convolution(op, reference, given, result=None):
    """Takes two of x, w and grad_y, and for a gradient the shape of the third."""

    def arguments(images, channels, filters, height, width, dtype):
        window = dict(stride=(1, 2), padding=(1, 2), dilation=(1, 2))
        shapes = dict(
            x=(images, channels, height, width),
            w=(filters, channels, 3, 3),
            grad_y=(images, filters, height, (width + 1) // 2),
        )
        tensors = differentiated(dtype, **{name: shapes[name] for name in given})
        return tensors | window | ({f"{result}_shape": shapes[result]} if result else {})

    # torch's own convolution, the reference, gives the wrong shape with no channels. conv_ops_test.py tries those.
    some = range(1, 2**31)
    sizes = dict(images=2, channels=some[:600], filters=some[:600], height=8, width=12)
    # conv2d's own gradients already call the other two at every size.
    slow = dict.fromkeys(["compile", "sizes", "huge", "nan", "bounds"] if result else ["compile"], slowTest)
    return declare(op, reference, arguments, sizes, dtypes={"cpu": [torch.float32], "cuda": FLOATS}, decorators=slow)


CONVOLUTIONS = [
    convolution(ops.conv2d, lambda x, w, **window: F.conv2d(x, w, **window), ["x", "w"]),
    convolution(
        ops.conv2d_backward_data,
        lambda grad_y, w, x_shape, **window: torch.nn.grad.conv2d_input(x_shape, w, grad_y, **window),
        ["grad_y", "w"],
        "x",
    ),
    convolution(
        ops.conv2d_backward_filter,
        lambda x, grad_y, w_shape, **window: torch.nn.grad.conv2d_weight(x, w_shape, grad_y, **window),
        ["x", "grad_y"],
        "w",
    ),
]

instantiate_operator_tests(MATH + CONVOLUTIONS, globals())
