"""An example kernel library, on the CPU and CUDA. `kernels.ops` is its torch binding."""
