#include "kernels/cpu/backend.h"

#include "kernels/cpu/convolution/direct.h"
#include "kernels/cpu/gemm/products.h"
#include "kernels/cpu/threads.h"
#include "kernels/shared/convolution/matmul.h"

namespace kernels::cpu {

const std::vector<ConvAlgorithm>& Backend::conv_algorithms() const {
  static const std::vector algorithms{direct_algorithm(), matmul_algorithm()};
  return algorithms;
}

// A lane is a thread. Its panels should stay in its cache, yet be wide enough to repay BLAS for packing the filter.
PanelPolicy Backend::panel_policy(Dtype dtype) const {
  return {factor_dtype(dtype), 512 << 10, 192, processors(), available_threads()};
}

void Backend::for_each_lane(int64_t lanes, const std::function<void(int64_t)>& work) const {
  parallel_for(lanes, 1, [&](Range mine) {
    for (int64_t lane = mine.begin; lane < mine.end; ++lane) work(lane);
  });
}

}  // namespace kernels::cpu

const KernelsBackend* kernels_cpu() {
  static const kernels::cpu::Backend backend;
  return &backend;
}
