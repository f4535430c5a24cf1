#pragma once

#include <algorithm>

#include "shrink/kernel.h"

static __global__ void shrink_kernel(const float* x, float* out, int64_t count, float amount) {
  const int64_t step = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += step) out[i] = shrink(x[i], amount);
}

static cudaError_t shrink_on_cuda(const float* x, float* out, int64_t count, float amount, cudaStream_t stream) {
  const unsigned blocks = std::clamp<int64_t>((count + 255) / 256, 1, 4096);
  shrink_kernel<<<blocks, 256, 0, stream>>>(x, out, count, amount);
  return cudaGetLastError();
}
