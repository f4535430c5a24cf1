#ifndef KERNELS_SHARED_MATMUL_CONVOLUTION_H_
#define KERNELS_SHARED_MATMUL_CONVOLUTION_H_

#include "kernels/shared/convolution.h"

namespace kernels {

// The workspace of `matmul` is at most this plus three times the size of w in its accumulator's dtype.
constexpr int64_t kMatmulWorkspaceBudget = int64_t{256} << 20;

// im2col and GEMM, a panel of columns at a time, on any back end. It applies to every convolution.
ConvAlgorithm matmul_algorithm();

}  // namespace kernels

#endif  // KERNELS_SHARED_MATMUL_CONVOLUTION_H_
