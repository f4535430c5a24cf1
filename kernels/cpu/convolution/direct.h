#ifndef KERNELS_CPU_CONVOLUTION_DIRECT_H_
#define KERNELS_CPU_CONVOLUTION_DIRECT_H_

#include "kernels/shared/convolution/convolution.h"

namespace kernels::cpu {

// Multiplies pixels where they lie, with no im2col, and skips the padding. It applies unless one line of an image is
// too long to keep the workspace within kWorkspaceBudget.
ConvAlgorithm direct_algorithm();

}  // namespace kernels::cpu

#endif  // KERNELS_CPU_CONVOLUTION_DIRECT_H_
