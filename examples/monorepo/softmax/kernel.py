"""A softmax over the rows of a matrix, in Triton."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x, out, x_stride, out_stride, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    offsets = tl.arange(0, BLOCK)
    inside = offsets < columns
    values = tl.load(x + row * x_stride + offsets, mask=inside, other=-float("inf")).to(tl.float32)
    powers = tl.exp(values - tl.max(values, axis=0))
    tl.store(out + row * out_stride + offsets, powers / tl.sum(powers, axis=0), mask=inside)


def softmax(x: torch.Tensor, out: torch.Tensor) -> None:
    rows, columns = x.shape
    if out.shape != x.shape or (columns > 1 and (x.stride(1), out.stride(1)) != (1, 1)):
        raise ValueError("softmax takes two matrices of one shape, with contiguous rows")
    if x.numel():
        softmax_kernel[(rows,)](x, out, x.stride(0), out.stride(0), columns, BLOCK=triton.next_power_of_2(columns))
