#include <cuda_runtime_api.h>

#include <cstdlib>
#include <stdexcept>
#include <string>

#include "devtest/device_test.h"

namespace devtest {
namespace {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  // Clears the error, unless it is one that has broken the context.
  cudaGetLastError();
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

cudaStream_t side_stream() {
  static const cudaStream_t stream = [] {
    cudaStream_t created;
    check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
    return created;
  }();
  return stream;
}

}  // namespace

const char* device() { return "cuda"; }
void* stream() { return side_stream(); }

void* internal::allocate(size_t bytes) {
  void* data = nullptr;
  if (!bytes) return data;
  check(cudaMalloc(&data, bytes));
  // To initcheck, the filler would be values that a kernel may read.
  const char* sanitizer = std::getenv("DEVTEST_SANITIZER");
  if (sanitizer && std::string(sanitizer) == "initcheck") return data;
  check(cudaMemsetAsync(data, 0xff, bytes, side_stream()));
  check(cudaStreamSynchronize(side_stream()));
  return data;
}

// An error here stays pending, and `synchronize` reports it when the case ends.
void internal::release(void* data) noexcept { cudaFree(data); }

void internal::copy(void* to, const void* from, size_t bytes) {
  if (bytes) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, side_stream()));
  check(cudaStreamSynchronize(side_stream()));
}

void internal::synchronize() {
  check(cudaDeviceSynchronize());
  // A launch that was refused, and that nobody checked.
  check(cudaGetLastError());
}

}  // namespace devtest
