// GEMM as tiles of c, shared among our threads, with one single-threaded OpenBLAS call or a few for each.
#include <cblas.h>

#include <memory>
#include <string_view>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/gemm/bfloat16.h"
#include "kernels/cpu/gemm/products.h"
#include "kernels/cpu/simd/elements.h"
#include "kernels/cpu/threads.h"

namespace kernels::cpu {
namespace {

// 16-bit matrices are widened or packed in blocks of at most this many rows and columns.
constexpr int64_t kWideSide = 1024, kWideDepth = 256;

// This copy of OpenBLAS is ours alone (numpy's and scipy's have other sonames), so its settings are too.
[[maybe_unused]] const bool kIsSingleThreaded = (scipy_openblas_set_num_threads64_(1), true);

void call_blas(const Gemm& row_major) {
  const Gemm g = row_major.column_major();
  const auto call = [&](auto gemm, auto zero) {
    using T = decltype(zero);
    gemm(CblasColMajor, g.a.transposed ? CblasTrans : CblasNoTrans, g.b.transposed ? CblasTrans : CblasNoTrans, g.m,
         g.n, g.k, g.alpha, static_cast<const T*>(g.a.data), g.a.row_stride, static_cast<const T*>(g.b.data),
         g.b.row_stride, g.beta, static_cast<T*>(g.c), g.c_row_stride);
  };
  g.dtype == Dtype::kFloat64 ? call(scipy_cblas_dgemm64_, 0.0) : call(scipy_cblas_sgemm64_, 0.0f);
}

Factor from(Factor factor, Dtype dtype, int64_t index, int64_t row, int64_t column) {
  factor.data = static_cast<const char*>(factor.data) + factor.offset(index, row, column) * size_of(dtype);
  return factor;
}

// The product that gives some rows and columns of one matrix of c.
Gemm tile_of(const Gemm& whole, int64_t index, Range rows, Range columns) {
  Gemm tile = whole;
  tile.m = rows.size(), tile.n = columns.size(), tile.batch = 1;
  tile.a = from(whole.a, whole.dtype, index, rows.begin, 0);
  tile.b = from(whole.b, whole.dtype, index, 0, columns.begin);
  const int64_t offset = index * whole.c_batch_stride + rows.begin * whole.c_row_stride + columns.begin;
  tile.c = static_cast<char*>(whole.c) + offset * size_of(whole.c_dtype);
  return tile;
}

// With AVX-512, OpenBLAS multiplies up to 100**3 terms where they lie. Larger products it first packs into a buffer,
// which a thin one, such as a convolution's panel, does not repay.
void blas(const Gemm& g) {
  static const bool has_unpacked_kernels = std::string_view(scipy_openblas_get_corename64_()) == "SkylakeX";
  const bool is_plain = !g.a.transposed && !g.b.transposed;
  const bool is_thin = (g.m <= 32 && g.b.row_stride <= 2048) || (is_plain && g.b.row_stride <= 256);
  if (!has_unpacked_kernels || !is_thin) return call_blas(g);
  constexpr int64_t kRows = 96, kColumns = 64, kDepth = 144;
  for (int64_t done = 0; done < g.k; done += kDepth) {
    Gemm slice = g;
    slice.a = from(g.a, g.dtype, 0, 0, done), slice.b = from(g.b, g.dtype, 0, done, 0);
    slice.k = std::min(kDepth, g.k - done), slice.beta = done ? 1 : g.beta;
    for (int64_t column = 0; column < g.n; column += kColumns) {
      for (int64_t row = 0; row < g.m; row += kRows) {
        call_blas(tile_of(slice, 0, {row, std::min(g.m, row + kRows)}, {column, std::min(g.n, column + kColumns)}));
      }
    }
  }
}

template <class From, class To>
void convert_rows(int64_t rows, int64_t columns, const From* from, int64_t from_stride, To* to, int64_t to_stride) {
  if (from_stride == columns && to_stride == columns) return convert(from, rows * columns, to);
  for (int64_t row = 0; row < rows; ++row) convert(from + row * from_stride, columns, to + row * to_stride);
}

template <class T>
Factor widened_block(const Factor& factor, int64_t rows, int64_t columns, float* buffer) {
  if (factor.transposed) std::swap(rows, columns);
  convert_rows(rows, columns, static_cast<const T*>(factor.data), factor.row_stride, buffer, columns);
  return {buffer, factor.transposed, columns};
}

// For 16-bit factors and a float32 c.
template <class T>
void multiply_widened(const Gemm& g, float* scratch) {
  float *a = scratch, *b = a + g.m * std::min(g.k, kWideDepth);
  for (int64_t done = 0; done < g.k; done += kWideDepth) {
    const int64_t k = std::min(kWideDepth, g.k - done);
    blas({Dtype::kFloat32, Dtype::kFloat32, g.m, g.n, k, widened_block<T>(from(g.a, g.dtype, 0, 0, done), g.m, k, a),
          widened_block<T>(from(g.b, g.dtype, 0, done, 0), k, g.n, b), g.c, g.c_row_stride, g.alpha,
          done ? 1 : g.beta});
  }
}

// For a 16-bit c: sums over all of k in float32, and rounds once.
template <class T>
void multiply_and_round(const Gemm& g, float* scratch) {
  const Gemm sums{g.dtype, Dtype::kFloat32, g.m, g.n, g.k, g.a, g.b, scratch, g.n, g.alpha, g.beta};
  if (g.beta != 0) convert_rows(g.m, g.n, static_cast<const T*>(g.c), g.c_row_stride, scratch, g.n);
  factor_dtype(g.dtype) == Dtype::kBfloat16 ? multiply_bfloat16(sums) : multiply_widened<T>(sums, scratch + g.m * g.n);
  convert_rows(g.m, g.n, scratch, g.n, static_cast<T*>(g.c), g.c_row_stride);
}

int64_t wide_size(int64_t m, int64_t n, int64_t k) { return m * n + (m + n) * std::min(k, kWideDepth); }

struct Tiling {
  int64_t height, width, down, across;
};

// Halves the longer side until the threads' shares are about even.
Tiling tiling_for(const Gemm& g, int64_t threads, int64_t longest) {
  int64_t down = ceil_div(g.m, longest), across = ceil_div(g.n, longest);
  for (int64_t tiles; (tiles = g.batch * down * across) < 4 * threads && tiles % threads;) {
    (g.m / down > g.n / across ? down : across) *= 2;
  }
  const int64_t height = std::min(g.m, round_up(ceil_div(g.m, down), 16));
  const int64_t width = std::min(g.n, round_up(ceil_div(g.n, across), 16));
  return {height, width, ceil_div(g.m, height), ceil_div(g.n, width)};
}

}  // namespace

void Backend::gemm(Stream, const Gemm& g) const {
  const int64_t threads = threads_worth(static_cast<double>(g.batch) * g.m * g.n * g.k, available_threads());
  const Tiling t = tiling_for(g, threads, size_of(g.dtype) == 2 ? kWideSide : std::max(g.m, g.n));
  const int64_t tiles = g.batch * t.down * t.across;
  parallel_for(tiles, std::max<int64_t>(tiles / threads, 1), [&](Range mine) {
    const bool rounds = size_of(g.c_dtype) == 2;
    const std::unique_ptr<float[]> scratch(rounds ? new float[wide_size(t.height, t.width, g.k)] : nullptr);
    for (int64_t i = mine.begin; i < mine.end; ++i) {
      const int64_t row = i / t.across % t.down * t.height, column = i % t.across * t.width;
      const Gemm tile = tile_of(g, i / t.across / t.down, {row, std::min(g.m, row + t.height)},
                                {column, std::min(g.n, column + t.width)});
      if (g.c_dtype == Dtype::kFloat16) {
        multiply_and_round<Float16>(tile, scratch.get());
      } else if (g.c_dtype == Dtype::kBfloat16) {
        multiply_and_round<Bfloat16>(tile, scratch.get());
      } else if (g.dtype == Dtype::kBfloat16) {
        multiply_bfloat16(tile);
      } else {
        blas(tile);
      }
    }
  });
}

}  // namespace kernels::cpu
