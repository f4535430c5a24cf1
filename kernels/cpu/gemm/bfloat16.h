// GEMM with AVX512-BF16, which multiplies twice as many terms a cycle as float32 does. OpenBLAS has such a kernel,
// but its published builds leave it out.
#ifndef KERNELS_CPU_GEMM_BFLOAT16_H_
#define KERNELS_CPU_GEMM_BFLOAT16_H_

#include "kernels/shared/gemm.h"

namespace kernels::cpu {

// One matrix, on one thread: a and b are bfloat16, and c is float32. The instruction takes subnormal numbers for zero.
void multiply_bfloat16(const Gemm& g);

}  // namespace kernels::cpu

#endif  // KERNELS_CPU_GEMM_BFLOAT16_H_
