"""The same values in another arrangement in memory."""

import torch


def make_non_contiguous(tensor: torch.Tensor) -> torch.Tensor:
    """A detached copy of `tensor` with a storage offset, a gap after each element and padding after each row.

    The layout depends on the shape alone, so a failure repeats. The gaps hold set bits, which most float dtypes read
    as NaN. A tensor of fewer than two elements is contiguous whatever its strides, and is only copied.
    """
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"make_non_contiguous takes a tensor, but got {type(tensor).__name__}")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise ValueError("make_non_contiguous takes a dense tensor: use to_dense(), unbind() or dequantize() first")
    source = tensor.detach()
    if source.numel() < 2:
        return source.clone()
    strides = []
    extent = 2
    for size in reversed(source.shape):
        strides.append(extent)
        extent = extent * size + 1
    filler = 1 if source.dtype == torch.bool else 0xFF
    memory = source.new_full(((extent + 1) * source.itemsize,), filler, dtype=torch.uint8).view(source.dtype)
    return memory.as_strided(source.shape, strides[::-1], 1).copy_(source).detach()
