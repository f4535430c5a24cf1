#ifndef KERNELS_CPU_CONVOLUTION_TRANSPOSE_H_
#define KERNELS_CPU_CONVOLUTION_TRANSPOSE_H_

#include <cstdint>

namespace kernels::cpu {

// `count` matrices of `rows` by `columns`, and how far apart their rows and they themselves start, in elements.
struct Transposition {
  int64_t count, rows, columns;
  int64_t from_row_stride, from_stride;
  int64_t to_row_stride, to_stride;
};

// to[matrix][column][row] = from[matrix][row][column], for elements of 2, 4 or 8 bytes.
void transpose(Transposition shape, int element_bytes, const void* from, void* to);

}  // namespace kernels::cpu

#endif  // KERNELS_CPU_CONVOLUTION_TRANSPOSE_H_
