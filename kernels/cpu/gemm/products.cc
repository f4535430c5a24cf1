#include "kernels/cpu/gemm/products.h"

#include "kernels/shared/error.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace kernels::cpu {
namespace {

template <class Vector, class T>
void multiply_add(Vector& sum, const T* a, const Vector& b) {
  sum += *a * b;
}

#ifdef __x86_64__
template <class Vector>
KERNELS_AVX512_BF16 void multiply_add(Vector& sum, const Bfloat16Pair* a, const Vector& b) {
  sum = _mm512_dpbf16_ps(sum, (__m512bh)b, (__m512bh)_mm512_set1_epi32(static_cast<uint32_t>(*a)));
}
#endif

// Keeps a tile of kRows by kVectors sums in registers. Rows that are left over take a lower tile.
template <int kRows, int kVectors, int kLanes, class Word, class Sum>
void multiply_tiles(Products p, const Word* a, const Word* b, Sum* c) {
  using Vector = typename VectorOf<Sum, kLanes>::Type;
  for (; p.row_count >= kRows; p.row_count -= kRows, p.rows += kRows) {
    Vector sums[kRows][kVectors] = {};
    const Word* left[kRows];
    KERNELS_UNROLL for (int i = 0; i < kRows; ++i) {
      left[i] = a + p.rows[i].a;
      asm("" : "+r"(left[i]));  // Else the compiler adds `a` anew for each term.
    }
    for (const ProductTerm* term = p.terms; term != p.terms + p.term_count; ++term) {
      Vector right[kVectors];
      KERNELS_UNROLL for (int j = 0; j < kVectors; ++j) right[j] = reinterpret_cast<const Vector*>(b + term->b)[j];
      KERNELS_UNROLL for (int i = 0; i < kRows; ++i) {
        KERNELS_UNROLL for (int j = 0; j < kVectors; ++j) multiply_add(sums[i][j], left[i] + term->a, right[j]);
      }
    }
    KERNELS_UNROLL for (int i = 0; i < kRows; ++i) {
      Vector* out = reinterpret_cast<Vector*>(c + p.rows[i].c);
      KERNELS_UNROLL for (int j = 0; j < kVectors; ++j) out[j] = p.adds ? out[j] + sums[i][j] : sums[i][j];
    }
  }
  if constexpr (kRows > 1) multiply_tiles<kRows == 2 ? 1 : kRows - 2, kVectors, kLanes>(p, a, b, c);
}

// Columns that are left over take a narrower tile. Past 8 rows, their pointers would no longer fit in registers.
template <int kVectors, int kLanes, class Word, class Sum>
void multiply_columns(Products p, const Word* a, const Word* b, Sum* c) {
  constexpr int kWidth = kVectors * kLanes, kSums = kLanes * sizeof(Sum) == 64 ? 24 : 12;
  constexpr int kRows = std::min(kSums / kVectors, 8);
  for (; p.columns > kWidth - kLanes; p.columns -= kWidth, b += kWidth, c += kWidth) {
    multiply_tiles<kRows, kVectors, kLanes>(p, a, b, c);
  }
  if constexpr (kVectors > 1) multiply_columns<kVectors - 1, kLanes>(p, a, b, c);
}

// AVX-512 has 32 registers, and the others 16.
template <class T>
void multiply_floats(const Products& p, const T* a, const T* b, T* c) {
  with_vectors([=](auto bytes) { multiply_columns<bytes == 64 ? 4 : 2, bytes / sizeof(T)>(p, a, b, c); });
}

#ifdef __x86_64__
KERNELS_AVX512_BF16 __attribute__((flatten)) void multiply_pairs(const Products& p, const Bfloat16Pair* a,
                                                                 const Bfloat16Pair* b, float* c) {
  multiply_columns<4, 16>(p, a, b, c);
}
#else
void multiply_pairs(const Products&, const Bfloat16Pair*, const Bfloat16Pair*, float*) {
  fail(KERNELS_UNSUPPORTED, "this processor has no AVX512-BF16");
}
#endif

}  // namespace

void pack(Runs runs, const Bfloat16* from, Bfloat16Pair* to) {
  vectorized([=] {
    for (int64_t run = 0; run < runs.count; run += 2) {
      const bool is_odd = run + 1 == runs.count;
      const Bfloat16 *low = from + run * runs.from_stride, *high = is_odd ? low : low + runs.from_stride;
      const uint32_t mask = is_odd ? 0xffff : 0xffffffff;
      Bfloat16Pair* words = to + run / 2 * runs.to_stride;
#pragma omp simd
      for (int64_t i = 0; i < runs.length; ++i) {
        words[i] = Bfloat16Pair((static_cast<uint32_t>(low[i]) | static_cast<uint32_t>(high[i]) << 16) & mask);
      }
    }
  });
}

void multiply(const Products& p, const float* a, const float* b, float* c) { multiply_floats(p, a, b, c); }
void multiply(const Products& p, const double* a, const double* b, double* c) { multiply_floats(p, a, b, c); }
void multiply(const Products& p, const Bfloat16Pair* a, const Bfloat16Pair* b, float* c) { multiply_pairs(p, a, b, c); }

}  // namespace kernels::cpu
