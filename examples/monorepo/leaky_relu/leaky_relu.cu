#include <algorithm>

#include "leaky_relu/leaky_relu.h"

namespace {

constexpr int64_t kThreads = 256;
constexpr int64_t kMaxBlocks = 4096;

__global__ void LeakyRelu(const float* x, float* out, int64_t count, float slope) {
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    out[i] = x[i] > 0 ? x[i] : slope * x[i];
  }
}

}  // namespace

cudaError_t leaky_relu(const float* x, float* out, int64_t count, float slope, cudaStream_t stream) {
  if (count == 0) return cudaSuccess;  // A launch of no blocks is an error.
  const auto blocks = static_cast<unsigned>(std::min((count + kThreads - 1) / kThreads, kMaxBlocks));
  LeakyRelu<<<blocks, kThreads, 0, stream>>>(x, out, count, slope);
  return cudaGetLastError();
}
