// Element types and launch shapes for the kernels.
#ifndef KERNELS_CUDA_DEVICE_CUH_
#define KERNELS_CUDA_DEVICE_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>

#include "kernels/cuda/backend.h"

namespace kernels::cuda {

template <class Body>
auto dispatch(Dtype dtype, Body body) {
  return dispatch_among<__half, __nv_bfloat16>(dtype, body);
}

// Either operand's NaN wins, as in torch.
struct Max {
  template <class T>
  __device__ T operator()(T a, T b) const {
    if constexpr (sizeof(T) == 2) {
      return __hmax_nan(a, b);
    } else {
      return a > b || a != a ? a : b;
    }
  }
};

struct Min {
  template <class T>
  __device__ T operator()(T a, T b) const {
    if constexpr (sizeof(T) == 2) {
      return __hmin_nan(a, b);
    } else {
      return a < b || a != a ? a : b;
    }
  }
};

constexpr int kBlockThreads = 256;

// A thread for each item, up to a limit past which the kernels' loops take over.
inline unsigned blocks_for(int64_t items) { return std::min<int64_t>(ceil_div(items, kBlockThreads), 1 << 22); }

__device__ inline int64_t first_item() { return int64_t{blockIdx.x} * kBlockThreads + threadIdx.x; }
__device__ inline int64_t item_step() { return int64_t{gridDim.x} * kBlockThreads; }

}  // namespace kernels::cuda

#endif  // KERNELS_CUDA_DEVICE_CUH_
