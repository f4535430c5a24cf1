#ifndef KERNELS_SHARED_GEMM_H_
#define KERNELS_SHARED_GEMM_H_

#include "kernels/shared/dtype.h"

namespace kernels {

// A batch of row-major matrices to multiply by.
struct Factor {
  const void* data;
  bool transposed;
  int64_t row_stride;  // Of the matrix as stored.
  int64_t batch_stride = 0;

  // Of an element of the matrix as it is multiplied.
  int64_t offset(int64_t index, int64_t row, int64_t column) const {
    return index * batch_stride + (transposed ? column * row_stride + row : row * row_stride + column);
  }
};

// c (m by n) = alpha * a (m by k) * b (k by n) + beta * c, with no size zero.
struct Gemm {
  Dtype dtype;
  Dtype c_dtype;  // `dtype`, or its accumulator.
  int64_t m, n, k;
  Factor a, b;
  void* c;
  int64_t c_row_stride;
  double alpha = 1, beta = 0;
  int64_t batch = 1, c_batch_stride = 0;

  // The same product for BLAS, which takes each row-major matrix for its transpose, and (a b)' = b' a'.
  Gemm column_major() const {
    return {dtype, c_dtype, n, m, k, b, a, c, c_row_stride, alpha, beta, batch, c_batch_stride};
  }
};

}  // namespace kernels

#endif  // KERNELS_SHARED_GEMM_H_
