#include "kernels/cpu/convolution/transpose.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/simd/vectors.h"

namespace kernels::cpu {
namespace {

// A square of side 2**n is transposed by n perfect shuffles of its rows.
template <class T, int... kLanes>
void transpose_square(const T* from, int64_t from_stride, T* to, int64_t to_stride,
                      std::integer_sequence<int, kLanes...>) {
  constexpr int kSide = sizeof...(kLanes), kHalf = kSide / 2, kRounds = __builtin_ctz(kSide);
  using Vector = typename VectorOf<T, kSide>::Type;
  Vector rows[kRounds + 1][kSide];
  KERNELS_UNROLL for (int i = 0; i < kSide; ++i) rows[0][i] = *reinterpret_cast<const Vector*>(from + i * from_stride);
  KERNELS_UNROLL for (int round = 0; round < kRounds; ++round) {
    KERNELS_UNROLL for (int i = 0; i < kHalf; ++i) {
      const Vector a = rows[round][i], b = rows[round][kHalf + i];
      rows[round + 1][2 * i] = __builtin_shuffle(a, b, Vector{(kLanes % 2 * kSide + kLanes / 2)...});
      rows[round + 1][2 * i + 1] = __builtin_shuffle(a, b, Vector{(kLanes % 2 * kSide + kLanes / 2 + kHalf)...});
    }
  }
  KERNELS_UNROLL for (int i = 0; i < kSide; ++i) { *reinterpret_cast<Vector*>(to + i * to_stride) = rows[kRounds][i]; }
}

// In the largest squares that fit. The last of a row or column of them overlaps the one before.
template <int kSide, class T>
void transpose_in_squares(const Transposition t, const T* from, T* to) {
  if constexpr (kSide > 1) {
    if (std::min(t.rows, t.columns) < kSide) return transpose_in_squares<kSide / 2>(t, from, to);
  }
  const auto square = [=](int64_t matrix, int64_t row, int64_t column) {
    row = std::min(row, t.rows - kSide), column = std::min(column, t.columns - kSide);
    transpose_square(from + matrix * t.from_stride + row * t.from_row_stride + column, t.from_row_stride,
                     to + matrix * t.to_stride + column * t.to_row_stride + row, t.to_row_stride,
                     std::make_integer_sequence<int, kSide>());
  };
  // Along the side that is a tensor's, whose rows are far apart, so that few streams run through memory at once.
  const bool along_rows = t.from_row_stride > t.to_row_stride;
  for (int64_t matrix = 0; matrix < t.count; ++matrix) {
    for (int64_t i = 0; i < (along_rows ? t.rows : t.columns); i += kSide) {
      for (int64_t j = 0; j < (along_rows ? t.columns : t.rows); j += kSide) {
        square(matrix, along_rows ? i : j, along_rows ? j : i);
      }
    }
  }
}

template <class T>
void transpose_as(Transposition t, const void* from, void* to) {
  with_vectors([=](auto bytes) {
    constexpr int kSide = bytes / std::max<int>(sizeof(T), 4);
    transpose_in_squares<kSide>(t, static_cast<const T*>(from), static_cast<T*>(to));
  });
}

}  // namespace

void transpose(Transposition t, int element_bytes, const void* from, void* to) {
  // Matrices that continue each other are one.
  if (t.from_stride == t.columns && t.to_stride == t.columns * t.to_row_stride) t.columns *= std::exchange(t.count, 1);
  if (t.to_stride == t.rows && t.from_stride == t.rows * t.from_row_stride) t.rows *= std::exchange(t.count, 1);
  if (t.columns == 1 && t.from_row_stride == 1) {
    for (int64_t i = 0; i < t.count; ++i) {
      std::copy_n(static_cast<const char*>(from) + i * t.from_stride * element_bytes, t.rows * element_bytes,
                  static_cast<char*>(to) + i * t.to_stride * element_bytes);
    }
    return;
  }
  (element_bytes == 2   ? transpose_as<uint16_t>
   : element_bytes == 4 ? transpose_as<uint32_t>
                        : transpose_as<uint64_t>)(t, from, to);
}

}  // namespace kernels::cpu
