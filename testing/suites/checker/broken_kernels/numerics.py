"""Kernels that are wrong on some values, or lose precision."""

import torch
import torch.nn.functional as F

from devtest import Bug, Input, Output
from testing.suites.checker.broken_kernels.registry import (
    ROWS,
    VECTOR,
    broken,
    doubled,
    matmul,
    rms_norm,
    row_sums,
    softmax,
    truncated,
)

# Values


@broken(Bug.VALUE_RANGE, lambda x: x.amax(1), **ROWS)
def starts_its_maximum_at_zero(x, out):
    out.copy_(x.amax(1).clamp_min(0))


@broken(Bug.VALUE_RANGE, lambda x: x.amin(1), **ROWS)
def starts_its_minimum_at_zero(x, out):
    out.copy_(x.amin(1).clamp_max(0))


@broken(Bug.VALUE_RANGE, softmax, x=Input((33, 25), torch.half))
def softmax_without_the_maximum(x):
    return (x.float().exp() / x.float().exp().sum(-1, keepdim=True)).half()


@broken(Bug.VALUE_RANGE, softmax, x=Input((4, 1000)))
def softmax_whose_maximum_is_padded_with_zero(x):
    weights = (x - x.amax(-1, keepdim=True).clamp_min(0)).exp()
    return weights / weights.sum(-1, keepdim=True)


@broken(Bug.VALUE_RANGE, rms_norm, x=Input((9, 256), torch.half))
def squares_in_half(x):
    return (x.float() * (x.square().float().mean(-1, keepdim=True) + 1e-6).rsqrt()).half()


@broken(Bug.VALUE_RANGE, rms_norm, x=Input((9, 256)))
def adds_epsilon_after_the_root(x):
    return x / (x.square().mean(-1, keepdim=True).sqrt() + 1e-6)


@broken(Bug.VALUE_RANGE, lambda x: F.layer_norm(x, (256,)), x=Input((9, 256)))
def one_pass_variance(x):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * (x.square().mean(-1, keepdim=True) - mean.square() + 1e-5).rsqrt()


@broken(Bug.VALUE_RANGE, lambda a, b: (a + b) // 2, a=Input((99,), torch.int32), b=Input((99,), torch.int32))
def midpoint_overflows(a, b):
    return (a + b) // 2


@broken(Bug.VALUE_RANGE, row_sums, x=Input((9, 600), torch.int8), out=Output((9,), torch.int32))
def sums_int8_in_int16(x, out):
    out.copy_(x.sum(1, dtype=torch.int16))


@broken(Bug.VALUE_RANGE, lambda x: x + 1, x=Input((99,), torch.int64))
def sends_integers_through_double(x):
    return (x.double() + 1).long()


@broken(Bug.SPECIAL_VALUES, lambda x: x.amax(1), **ROWS, special_values=True)
def drops_nan(x, out):
    out.copy_(x.masked_fill(x.isnan(), -torch.inf).amax(1))


@broken(Bug.SPECIAL_VALUES, doubled, **VECTOR, special_values=True)
def flushes_denormals(x, out):
    out.copy_(2 * x.masked_fill(x.abs() < torch.finfo().smallest_normal, 0))


@broken(Bug.SPECIAL_VALUES, lambda x: x.logsumexp(-1), x=Input((5, 64)), special_values=True)
def online_softmax_fails_on_a_masked_tile(x):
    tiles = x.unflatten(-1, (4, 16))
    peaks = tiles.amax(-1, keepdim=True)
    return ((tiles - peaks).exp().sum(-1).log() + peaks[..., 0]).logsumexp(-1)


# Precision


@broken(Bug.LOST_PRECISION, matmul, a=Input((17, 256)), b=Input((256, 19)))
def multiplies_in_tf32(a, b):
    return a.half().float() @ b.half().float()


@broken(Bug.LOST_PRECISION, matmul, a=Input((4, 60_000)), b=Input((60_000, 5)))
def multiplies_long_rows_in_tf32(a, b):
    return a.half().float() @ b.half().float()


@broken(Bug.LOST_PRECISION, matmul, a=Input((17, 256)), b=Input((256, 19)), returns=torch.half)
def multiplies_in_half_and_returns_half(a, b):
    return (a.half().float() @ b.half().float()).half()


@broken(Bug.LOST_PRECISION, lambda x: x.exp(), x=Input((500,), torch.float64))
def calls_expf_on_doubles(x):
    return x.float().exp().double()


@broken(Bug.LOST_PRECISION, matmul, a=Input((17, 2048), torch.half), b=Input((2048, 19), torch.half))
def accumulates_tiles_in_half(a, b):
    return sum((left.float() @ right.float()).half() for left, right in zip(a.split(32, 1), b.split(32), strict=True))


@broken(Bug.LOST_PRECISION, row_sums, x=Input((33, 128), torch.bfloat16))
def accumulates_in_bfloat16(x):
    return sum(x.unbind(1))


@broken(Bug.LOST_PRECISION, row_sums, x=Input((9, 8192)))
def drops_one_term_in_thousands(x):
    return x.sum(1) - x[:, 4096]


@broken(Bug.LOST_PRECISION, lambda x: x.sum(), x=Input((4097,), torch.bfloat16))
def drops_the_last_term_in_bfloat16(x):
    return x[:4096].sum()


@broken(Bug.LOST_PRECISION, lambda x: x.mean(1), x=Input((4, 3000), torch.half, low=0, high=1))
def drops_the_first_of_many_probabilities(x):
    return (x[:, 1:].float().sum(1) / 3000).half()


@broken(Bug.LOST_PRECISION, lambda x: x.var(1), x=Input((9, 2000)))
def divides_by_n(x):
    return x.var(1, correction=0)


@broken(Bug.LOST_PRECISION, lambda x: F.gelu(x), x=Input((1001,)))
def approximates_gelu(x):
    return F.gelu(x, approximate="tanh")


@broken(Bug.BIASED_ROUNDING, lambda x: x.sigmoid(), x=Input((100,), torch.bfloat16))
def truncates_to_bfloat16(x):
    return truncated(x.float().sigmoid())


@broken(Bug.BIASED_ROUNDING, row_sums, x=Input((4, 99), torch.bfloat16))
def truncates_a_few_sums(x):
    return truncated(x.float().sum(1))


@broken(Bug.BIASED_ROUNDING, rms_norm, x=Input((64, 256), torch.bfloat16))
def truncates_after_rounding_inside(x):
    return truncated(x.float() * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt().bfloat16())


@broken(Bug.BIASED_ROUNDING, lambda x: (x * 16).clamp(-128, 127), x=Input((999,)), out=Output((999,), torch.int8))
def quantizes_by_casting(x, out):
    out.copy_((x * 16).clamp(-128, 127))


@broken(Bug.WRONG_RESULT, softmax, x=Input((400_000,)))
def gives_zeros_for_tiny_values(x):
    return torch.zeros_like(x)
