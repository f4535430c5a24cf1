#ifndef KERNELS_CUDA_CUDNN_CONVOLUTION_H_
#define KERNELS_CUDA_CUDNN_CONVOLUTION_H_

#include "kernels/shared/convolution.h"

namespace kernels::cuda {

// It applies where cuDNN has a deterministic, GEMM-based kernel, and every tensor has fewer than 2**31 elements.
ConvAlgorithm cudnn_algorithm();

}  // namespace kernels::cuda

#endif  // KERNELS_CUDA_CUDNN_CONVOLUTION_H_
