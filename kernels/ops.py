"""The kernels as torch custom ops, on the CPU or on CUDA's current stream. See docs/kernels.md."""

from kernels.conv_ops import conv2d, conv2d_backward_data, conv2d_backward_filter, conv2d_into
from kernels.conv_queries import conv2d_algorithms, conv2d_heuristic, conv2d_output_shape, conv2d_workspace_bytes
from kernels.math_ops import add_striped_batch, copy_vector, elemwise_max, fill, gemm_batched, reduce_max, reduce_min

__all__ = [
    "add_striped_batch",
    "conv2d",
    "conv2d_algorithms",
    "conv2d_backward_data",
    "conv2d_backward_filter",
    "conv2d_heuristic",
    "conv2d_into",
    "conv2d_output_shape",
    "conv2d_workspace_bytes",
    "copy_vector",
    "elemwise_max",
    "fill",
    "gemm_batched",
    "reduce_max",
    "reduce_min",
]
