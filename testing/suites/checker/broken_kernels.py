"""A gallery of kernels with one typical bug each, and the name that the checker must give it."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from devtest import Bug, InOut, Input, Output, Workspace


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

# Memory


@broken(Bug.UNWRITTEN_OUTPUT, doubled, **MATRIX)
def writes_nothing(x, out):
    pass


@broken(Bug.UNWRITTEN_OUTPUT, doubled, **VECTOR)
def skips_the_last_partial_tile(x, out):
    out[:992] = 2 * x[:992]


@broken(Bug.UNWRITTEN_OUTPUT, lambda x: x.relu(), **VECTOR)
def writes_only_nonzeros(x, out):
    out[x > 0] = x[x > 0]


@broken(Bug.UNWRITTEN_OUTPUT, lambda x: x > 0, x=Input((65,)), out=Output((65,), torch.bool))
def skips_one_bool(x, out):
    out[1:] = x[1:] > 0


@broken(Bug.UNWRITTEN_OUTPUT, lambda x: F.pad(x, (0, 3)), x=Input((100,)))
def pads_into_empty_memory(x):
    out = x.new_empty(103)
    out[:100] = x
    return out


@broken(Bug.READ_BEFORE_WRITE, row_sums, **ROWS)
def accumulates_into_its_output(x, out):
    out += x.sum(1)


@broken(Bug.READ_BEFORE_WRITE, matmul, a=Input((9, 7)), b=Input((7, 5)), c=Output((9, 5)))
def multiplies_by_a_beta_of_zero(a, b, c):
    c.copy_(a @ b + 0 * c)


@broken(Bug.OUT_OF_BOUNDS_WRITE, doubled, **VECTOR)
def stores_a_whole_last_vector(x, out):
    raw(out, 1004).copy_(F.pad(2 * x, (0, 3)))


@broken(Bug.OUT_OF_BOUNDS_WRITE, lambda x: x, **VECTOR)
def copies_one_too_many(x, out):
    raw(out, 1002).copy_(raw(x, 1002))


@broken(Bug.OUT_OF_BOUNDS_WRITE, doubled, **VECTOR)
def adds_before_the_start(x, out):
    out.copy_(2 * x)
    raw(out, 1, start=-1).add_(1)


@broken(Bug.OUT_OF_BOUNDS_WRITE, doubled, **MATRIX)
def clears_the_gaps_of_its_output(x, out):
    raw(out, 32 * out.stride(0) + 24 * out.stride(1) + 1).zero_()
    out.copy_(2 * x)


@broken(Bug.OUT_OF_BOUNDS_READ, lambda x: x.sum(), x=Input((1001,)))
def masks_by_multiplying(x):
    return (raw(x, 1024) * (torch.arange(1024, device=x.device) < 1001)).sum()


@broken(Bug.OUT_OF_BOUNDS_READ, lambda x: x.max(), x=Input((1001,)))
def reads_past_the_end_with_fmax(x):
    return torch.fmax(x.max(), raw(x, 1, start=1001)[0])


@broken(Bug.OUT_OF_BOUNDS_READ, row_sums, **ROWS)
def reads_the_padding_of_each_row(x, out):
    x = x if x.stride(1) == 1 else x.contiguous()
    out.copy_((x.as_strided((33, x.stride(0)), x.stride()) * 1).sum(1))


@broken(Bug.CHANGED_INPUT, softmax, **MATRIX)
def uses_its_input_as_scratch(x, out):
    x -= x.amax(1, keepdim=True)
    out.copy_(x.softmax(1))


@broken(Bug.WORKSPACE_OVERRUN, row_sums, **ROWS, work=Workspace(33))
def sizes_its_workspace_in_elements(x, out, work):
    out.copy_(raw(work, 4 * 33).view(torch.float32).copy_(x.sum(1)))


@broken(Bug.DIRTY_WORKSPACE, row_sums, **ROWS, work=Workspace(4 * 33))
def assumes_a_zeroed_workspace(x, out, work):
    out.copy_(work.view(torch.float32).add_(x.sum(1)))


# Layout


@broken(Bug.IGNORED_STRIDES, doubled, **MATRIX)
def ignores_input_strides(x, out):
    out.copy_(2 * raw(x).view(x.shape))


@broken(Bug.IGNORED_STRIDES, doubled, **MATRIX)
def ignores_output_strides(x, out):
    raw(out).copy_(2 * x.flatten())


@broken(Bug.IGNORED_STRIDES, lambda a, b: a + b, a=Input((300, 200)), b=Input((300, 200)))
def uses_one_inputs_strides_for_both(a, b):
    return a + b.as_strided(a.shape, (min(a.stride(0), b.stride(0)), min(a.stride(1), b.stride(1))))


@broken(Bug.ASSUMED_ALIGNMENT, doubled, **VECTOR)
def rounds_its_pointer_down(x, out):
    out.copy_(2 * x.as_strided(x.shape, x.stride(), x.storage_offset() // 4 * 4))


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


@broken(Bug.LOST_PRECISION, matmul, a=Input((17, 256)), b=Input((256, 19)))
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


# State


@broken(Bug.STALE_STATE, matmul, a=Input((9, 7)), b=Input((7, 5)), factory=True)
def caches_weights_by_address():
    packed = {}
    return lambda a, b: a @ packed.setdefault(b.data_ptr(), b.clone())


@broken(Bug.STALE_STATE, row_sums, x=Input((33, 25)), factory=True)
def never_resets_its_accumulator():
    totals = {}
    return lambda x: totals.setdefault("sum", x.new_zeros(33)).add_(x.sum(1)).clone()


@broken(Bug.STALE_STATE, doubled, x=Input((33, 25)), factory=True)
def goes_wrong_after_ten_calls():
    calls = itertools.count()
    return lambda x: 2 * x + (next(calls) >= 10)


@broken(Bug.NONDETERMINISM, row_sums, x=Input((33, 200)), deterministic=True, factory=True)
def sums_in_another_order_each_time():
    calls = itertools.count()
    return lambda x: x.roll(next(calls), 1).sum(1)


# The rest


@broken(Bug.WRONG_RESULT, lambda x, y: y + 2 * x, x=Input((99,)), y=InOut((99,)))
def overwrites_what_it_should_add_to(x, y):
    y.copy_(2 * x)


@broken(Bug.WRONG_SHAPE, row_sums, x=Input((33, 25)))
def keeps_the_reduced_axis(x):
    return x.sum(1, keepdim=True)


def with_backward(backward):
    """x * x, with the given backward pass."""

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return backward(*ctx.saved_tensors, grad)

    return lambda x: Square.apply(x)


SQUARE = {"reference": lambda x: x * x, "x": Input((33, 25), requires_grad=True), "factory": True}


@broken(Bug.WRONG_GRADIENT, **SQUARE)
def ignores_the_upstream_gradient():
    return with_backward(lambda x, grad: 2 * x)


@broken(Bug.IGNORED_STRIDES, **SQUARE)
def assumes_a_contiguous_upstream_gradient():
    return with_backward(lambda x, grad: 2 * x * raw(grad).view(x.shape))


@broken(Bug.CHANGED_INPUT, **SQUARE)
def overwrites_the_upstream_gradient():
    return with_backward(lambda x, grad: grad.mul_(2 * x))
