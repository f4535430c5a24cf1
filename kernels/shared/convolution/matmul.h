#ifndef KERNELS_SHARED_CONVOLUTION_MATMUL_H_
#define KERNELS_SHARED_CONVOLUTION_MATMUL_H_

#include "kernels/shared/convolution/convolution.h"

namespace kernels {

// im2col and GEMM, a panel of columns at a time, on any back end. It applies to every convolution. Its
// workspace is at most kWorkspaceBudget plus three times the size of w in its accumulator's dtype.
ConvAlgorithm matmul_algorithm();

}  // namespace kernels

#endif  // KERNELS_SHARED_CONVOLUTION_MATMUL_H_
