"""Kernels that misuse memory, or assume a layout."""

import torch
import torch.nn.functional as F

from devtest import Bug, Input, Output, Workspace
from testing.suites.checker.broken_kernels.registry import (
    MATRIX,
    ROWS,
    VECTOR,
    broken,
    doubled,
    matmul,
    raw,
    row_sums,
    softmax,
)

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
