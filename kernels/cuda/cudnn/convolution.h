#ifndef KERNELS_CUDA_CUDNN_CONVOLUTION_H_
#define KERNELS_CUDA_CUDNN_CONVOLUTION_H_

#include "kernels/shared/convolution/convolution.h"

namespace kernels::cuda {

// It applies where cuDNN has an engine that keeps the library's promises, and every tensor has under 2**31 elements.
ConvAlgorithm cudnn_algorithm();

}  // namespace kernels::cuda

#endif  // KERNELS_CUDA_CUDNN_CONVOLUTION_H_
