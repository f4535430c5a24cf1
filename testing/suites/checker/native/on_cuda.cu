#include <cuda_runtime.h>

#include <cstdint>

#define EACH_THREAD [=] __device__

template <typename Body>
__global__ void Grid(int64_t threads, Body body) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < threads) body(i);
}

template <typename Body>
int Launch(int64_t threads, void* stream, Body body) {
  if (threads == 0) return cudaSuccess;
  Grid<<<static_cast<unsigned>((threads + 255) / 256), 256, 0, static_cast<cudaStream_t>(stream)>>>(threads, body);
  return cudaGetLastError();
}

#include "testing/suites/checker/native/kernels.h"

KERNEL(launches_on_the_default_stream) {
  return Launch(
      a.rows * a.columns, a.broken ? nullptr : a.stream,
      EACH_THREAD(int64_t i) { static_cast<float*>(a.out)[i] = 2 * a.x[i]; });
}

// The number of elements is a multiple of four.
KERNEL(loads_float4_from_any_address) {
  const bool vectorize = a.broken || reinterpret_cast<uintptr_t>(a.x) % sizeof(float4) == 0;
  return Launch(
      a.rows * a.columns / 4, a.stream, EACH_THREAD(int64_t i) {
        const float* x = a.x + 4 * i;
        const float4 four = vectorize ? *reinterpret_cast<const float4*>(x) : make_float4(x[0], x[1], x[2], x[3]);
        float* out = static_cast<float*>(a.out) + 4 * i;
        out[0] = 2 * four.x, out[1] = 2 * four.y, out[2] = 2 * four.z, out[3] = 2 * four.w;
      });
}
