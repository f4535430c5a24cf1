// The instruction multiplies two neighbours along k at once, so both factors are first packed as such pairs. A "line"
// is a row of a or a column of b.
#include "kernels/cpu/gemm/bfloat16.h"

#include <algorithm>
#include <memory>

#include "kernels/cpu/simd/elements.h"
#include "kernels/cpu/simd/vectors.h"
#include "kernels/shared/error.h"

#ifdef __x86_64__
#include <immintrin.h>

namespace kernels::cpu {
namespace {

constexpr int64_t kLines = 16;

// A tile of c stays in registers, and as much of k as this keeps its columns of b in the first cache.
constexpr int64_t kTileRows = 8, kTileColumns = 2 * kLines, kDepth = 256;

// Some lines, each with a pair of terms in 32 bits.
struct Strip {
  alignas(64) uint32_t pairs[kDepth / 2][kLines];
};

uint32_t mask_of_first(int64_t count) { return (uint64_t{1} << std::clamp<int64_t>(count, 0, 32)) - 1; }

// From lines that lie side by side, so that a line's terms are `stride` apart.
KERNELS_AVX512_BF16 void interleave(const Bfloat16* from, int64_t stride, int64_t lines, int64_t depth, Strip& to) {
  const __mmask16 mask = mask_of_first(lines);
  for (int64_t k = 0; k < depth; k += 2) {
    const __m256i even = _mm256_maskz_loadu_epi16(mask, from + k * stride);
    const __m256i odd = _mm256_maskz_loadu_epi16(k + 1 < depth ? mask : 0, from + (k + 1) * stride);
    const __m512i high = _mm512_maskz_slli_epi32(mask, _mm512_maskz_cvtepu16_epi32(mask, odd), 16);
    _mm512_store_si512(to.pairs[k / 2], _mm512_maskz_cvtepu16_epi32(mask, even) | high);
  }
}

// From lines that start `stride` apart. Four perfect shuffles transpose 16 by 16 pairs.
KERNELS_AVX512_BF16 void transpose(const Bfloat16* from, int64_t stride, int64_t lines, int64_t depth, Strip& to) {
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
  for (int64_t k = 0; k < depth; k += 2 * kLines) {
    __m512i rounds[5][kLines];
#pragma GCC unroll 16
    for (int i = 0; i < kLines; ++i) {
      rounds[0][i] = _mm512_maskz_loadu_epi16(i < lines ? mask_of_first(depth - k) : 0, from + i * stride + k);
    }
    for (int round = 0; round < 4; ++round) {
      for (int i = 0; i < kLines; ++i) {
        const __m512i* pair = rounds[round] + i / 2;
        rounds[round + 1][i] = _mm512_permutex2var_epi32(pair[0], i % 2 ? high : low, pair[kLines / 2]);
      }
    }
    for (int i = 0; i < kLines; ++i) _mm512_store_si512(to.pairs[k / 2 + i], rounds[4][i]);
  }
}

// Fills `count` strips from the rows of `factor` that begin at `lines.begin`, with zeros past `lines.end`.
void pack(const Factor& factor, Range lines, Range terms, int64_t count, Strip* strips) {
  for (int64_t i = 0; i < count; ++i) {
    const int64_t line = lines.begin + i * kLines;
    const auto* from = static_cast<const Bfloat16*>(factor.data) + factor.offset(0, line, terms.begin);
    (factor.transposed ? interleave : transpose)(from, factor.row_stride, lines.end - line, terms.size(), strips[i]);
  }
}

// The tile of c at (row, column) becomes alpha times the product of the strips, plus beta times itself.
KERNELS_AVX512_BF16 void multiply_tile(const Gemm& g, int64_t row, int64_t column, const Strip& a, const Strip* b,
                                       int64_t depth, float beta) {
  __m512 sums[kTileRows][2] = {};
  for (int64_t k = 0; k < ceil_div(depth, 2); ++k) {
    for (int i = 0; i < kTileRows; ++i) {
      const auto left = (__m512bh)_mm512_set1_epi32(a.pairs[k][row % kLines + i]);
      for (int j = 0; j < 2; ++j) {
        sums[i][j] = _mm512_dpbf16_ps(sums[i][j], (__m512bh)_mm512_load_si512(b[j].pairs[k]), left);
      }
    }
  }
  const float alpha = g.alpha;
  const int64_t rows = g.m - row, stride = g.c_row_stride;
  const uint32_t columns = mask_of_first(g.n - column);
  float* const tile = static_cast<float*>(g.c) + row * stride + column;
#pragma GCC unroll 16
  for (int each = 0; each < kTileRows * 2; ++each) {
    const int i = each / 2, j = each % 2;
    const __mmask16 mask = i < rows ? columns >> j * kLines : 0;
    float* const c = tile + i * stride + j * kLines;
    const __m512 product = alpha * sums[i][j];
    _mm512_mask_storeu_ps(c, mask, beta == 0 ? product : product + beta * _mm512_maskz_loadu_ps(mask, c));
  }
}

}  // namespace

void multiply_bfloat16(const Gemm& g) {
  const Factor columns_of_b{g.b.data, !g.b.transposed, g.b.row_stride};
  const int64_t strips = ceil_div(g.m, kLines);
  const std::unique_ptr<Strip[]> a(new Strip[strips]);
  Strip b[2];
  for (int64_t done = 0; done < g.k; done += kDepth) {
    const Range terms{done, std::min(g.k, done + kDepth)};
    pack(g.a, {0, g.m}, terms, strips, a.get());
    for (int64_t column = 0; column < g.n; column += kTileColumns) {
      pack(columns_of_b, {column, g.n}, terms, 2, b);
      for (int64_t row = 0; row < g.m; row += kTileRows) {
        multiply_tile(g, row, column, a[row / kLines], b, terms.size(), done ? 1 : g.beta);
      }
    }
  }
}

}  // namespace kernels::cpu
#else
void kernels::cpu::multiply_bfloat16(const Gemm&) { fail(KERNELS_UNSUPPORTED, "this processor has no AVX512-BF16"); }
#endif
