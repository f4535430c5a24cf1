"""What most of the rebuilt kernels share: each program takes a few rows, and walks along them a block at a time."""

import torch
import triton
import triton.language as tl

# Many rows to a program keep the interpreter quick.
ROWS = tl.constexpr(64)


def row_grid(rows):
    return (triton.cdiv(rows, ROWS.value),)


def block_for(columns, most=2**14):
    """A block that holds a whole row."""
    if columns > most:
        raise ValueError(f"rows of more than {most} elements do not fit in a block")
    return triton.next_power_of_2(max(columns, 1))


@triton.jit
def my_rows():
    return tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]


@triton.jit
def _map(x, y, count, function: tl.constexpr, FIXED: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, function(tl.load(x + at, at < count).to(tl.float32), FIXED), at < count)


def elementwise(function, fixed):
    """The operator that applies a Triton function to each element."""

    def op(x):
        y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
        _map[(triton.cdiv(x.numel(), 4096),)](x.contiguous(), y, x.numel(), function, fixed, 4096)
        return y

    return op
