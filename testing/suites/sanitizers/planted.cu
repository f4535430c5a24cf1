// One bug for each tool of compute-sanitizer. Each kernel runs as one block of 64 threads over 64 floats.
#include <cuda_runtime.h>

namespace {

constexpr int kThreads = 64;

__global__ void shift(const float* x, float* y, int offset) { y[threadIdx.x] = x[threadIdx.x + offset]; }

__global__ void reverse(const float* x, float* y, int waits) {
  __shared__ float tile[kThreads];
  tile[threadIdx.x] = x[threadIdx.x];
  if (waits) __syncthreads();
  y[threadIdx.x] = tile[kThreads - 1 - threadIdx.x];
}

// A thread that calls __syncwarp must be in the mask, which names 16.
__global__ void swap_pairs(const float* x, float* y, int callers) {
  __shared__ float tile[kThreads];
  const unsigned mask = __ballot_sync(~0u, threadIdx.x < 16);
  if (threadIdx.x < callers) {
    tile[threadIdx.x] = x[threadIdx.x];
    __syncwarp(mask);
    y[threadIdx.x] = tile[threadIdx.x ^ 1];
  }
}

}  // namespace

extern "C" int launch(int kernel, const float* x, float* y, int argument) {
  void (*const kernels[])(const float*, float*, int) = {shift, reverse, swap_pairs};
  kernels[kernel]<<<1, kThreads>>>(x, y, argument);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? cudaDeviceSynchronize() : status;
}
