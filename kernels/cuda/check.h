// Turns the statuses of the CUDA runtime into errors.
#ifndef KERNELS_CUDA_CHECK_H_
#define KERNELS_CUDA_CHECK_H_

#include <cuda_runtime_api.h>

#include "kernels/shared/error.h"

#define CUDA_KERNEL_LAUNCH_CHECK() ::kernels::cuda::check(cudaGetLastError(), "a kernel launch")

namespace kernels::cuda {

inline void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  // Else the next launch check, ours or the caller's, would report this error again.
  cudaGetLastError();
  const bool wrong_gpu = status == cudaErrorNoKernelImageForDevice;
  fail(KERNELS_FAILED, what, " failed: ", cudaGetErrorString(status),
       wrong_gpu ? ": add this GPU to --@devtest//tools/cuda:archs" : "");
}

inline int current_device() {
  int device;
  check(cudaGetDevice(&device), "cudaGetDevice");
  return device;
}

}  // namespace kernels::cuda

#endif  // KERNELS_CUDA_CHECK_H_
