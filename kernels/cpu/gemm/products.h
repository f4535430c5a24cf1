// A matrix product whose left factor is read through two tables of offsets, so that it need not exist as a matrix.
#ifndef KERNELS_CPU_GEMM_PRODUCTS_H_
#define KERNELS_CPU_GEMM_PRODUCTS_H_

#include "kernels/cpu/simd/elements.h"
#include "kernels/cpu/simd/vectors.h"

namespace kernels::cpu {

// Two bfloat16 terms of one sum, which AVX512-BF16 multiplies at once. It takes subnormal numbers for zero.
enum class Bfloat16Pair : uint32_t {};

// The dtype that matrices of `dtype` are multiplied in.
inline Dtype factor_dtype(Dtype dtype) {
  return dtype == Dtype::kBfloat16 && instruction_set == InstructionSet::kAvx512Bf16 ? dtype : accumulator_of(dtype);
}

// A word is what one lane of a vector multiplies: a float, a double or a Bfloat16Pair.
inline int64_t channels_per_word(Dtype dtype) { return factor_dtype(dtype) == Dtype::kBfloat16 ? 2 : 1; }

// `count` runs of `length` elements, and how far apart they start before and after packing.
struct Runs {
  int64_t count, length, from_stride, to_stride;
};

// Makes a run of words of each run, or of each two runs. An odd one is paired with zeros.
template <class T>
void pack(Runs runs, const T* from, float* to) {
  for (int64_t i = 0; i < runs.count; ++i) convert(from + i * runs.from_stride, runs.length, to + i * runs.to_stride);
}
void pack(Runs runs, const Bfloat16* from, Bfloat16Pair* to);

// The rows of b and c are this long, however many columns are in use.
constexpr int64_t kProductRowBytes = 256;

struct ProductRow {
  int64_t a, c;
};

struct ProductTerm {
  int64_t a, b;
};

// c[row.c + column] becomes, or with `adds` gains, the sum over the terms of a[row.a + term.a] * b[term.b + column].
// Columns are rounded up to whole vectors.
struct Products {
  const ProductRow* rows;
  size_t row_count;
  const ProductTerm* terms;
  size_t term_count;
  int64_t columns;
  bool adds;
};

void multiply(const Products& products, const float* a, const float* b, float* c);
void multiply(const Products& products, const double* a, const double* b, double* c);
void multiply(const Products& products, const Bfloat16Pair* a, const Bfloat16Pair* b, float* c);

}  // namespace kernels::cpu

#endif  // KERNELS_CPU_GEMM_PRODUCTS_H_
