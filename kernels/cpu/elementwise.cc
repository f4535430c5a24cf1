#include "kernels/cpu/backend.h"
#include "kernels/cpu/simd/elements.h"
#include "kernels/cpu/simd/streaming.h"
#include "kernels/cpu/simd/vectors.h"
#include "kernels/cpu/threads.h"

namespace kernels::cpu {
namespace {

// In short pieces all arrays stream from memory at once, but the processor follows only so many streams. Long pieces
// still fit in the first cache.
constexpr int kShortPiece = 256, kLongPiece = 8192, kMostStreams = 16;

// Calls `update(values, start, length)` on pieces of `out` in its accumulator's type, and rounds them back.
template <int kPieceBytes, class T, class Update>
void update_pieces(T* out, int64_t size, int64_t grain, Update update) {
  parallel_for(size, grain, [&](Range mine) {
    vectorized([=] {
      constexpr int64_t kPiece = kPieceBytes / sizeof(T);
      const auto piece = [=](int64_t start, int64_t length) {
        alignas(kLineBytes) Accumulator<T> values[kPiece];
        for (int64_t i = 0; i < length; ++i) values[i] = value_of(out[start + i]);
        update(values, start, length);
        convert(values, length, out + start);
      };
      int64_t start = mine.begin;
      for (; start + kPiece <= mine.end; start += kPiece) piece(start, kPiece);
      if (start < mine.end) piece(start, mine.end - start);
    });
  });
}

// Adds kCount stripes in one pass, in their order.
template <int kCount, class T>
void add_some(const T* x, int64_t stride, int64_t length, Accumulator<T>* sums) {
#pragma omp simd
  for (int64_t i = 0; i < length; ++i) {
    Accumulator<T> sum = sums[i];
    KERNELS_UNROLL for (int j = 0; j < kCount; ++j) sum += value_of(x[j * stride + i]);
    sums[i] = sum;
  }
}

}  // namespace

void Backend::fill(Stream, Dtype dtype, int64_t size, double value, void* out) const {
  dispatch(dtype, [&](auto element) {
    using T = decltype(element);
    const Accumulator<T> wide = value;
    convert(&wide, 1, &element);
    parallel_for(size, kGrainBytes / sizeof(T), [&](Range mine) {
      vectorized([=] { store_each(static_cast<T*>(out), size, mine, [=](int64_t) { return element; }); });
    });
  });
}

void Backend::scale(Stream, Dtype dtype, int64_t size, double factor, void* out) const {
  dispatch(dtype, [&](auto zero) {
    using T = decltype(zero);
    const Accumulator<T> by = factor;
    const auto multiply = [=](Accumulator<T>* values, int64_t, int64_t length) {
      for (int64_t i = 0; i < length; ++i) values[i] *= by;
    };
    update_pieces<kShortPiece>(static_cast<T*>(out), size, kGrainBytes / sizeof(T), multiply);
  });
}

void Backend::copy(Stream, int64_t bytes, const void* x, void* out) const {
  parallel_for(bytes, kGrainBytes, [&](Range mine) {
    const char* from = static_cast<const char*>(x);
    if (bytes < kStreamingBytes) {
      std::memcpy(static_cast<char*>(out) + mine.begin, from + mine.begin, mine.size());
    } else {
      vectorized([=] { store_each(static_cast<char*>(out), bytes, mine, [=](int64_t i) { return from[i]; }); });
    }
  });
}

void Backend::add_stripes(Stream, Dtype dtype, Stripes stripes, const void* x, void* y) const {
  dispatch(dtype, [&](auto zero) {
    using T = decltype(zero);
    const int64_t grain = std::max<int64_t>(kGrainBytes / sizeof(T) / stripes.count, 64);
    const auto add = [=](Accumulator<T>* sums, int64_t start, int64_t length) {
      const auto stripe = [=](int64_t j) { return static_cast<const T*>(x) + j * stripes.stride + start; };
      int64_t j = 0;
      for (; j + 8 <= stripes.count; j += 8) add_some<8>(stripe(j), stripes.stride, length, sums);
      for (; j < stripes.count; ++j) add_some<1>(stripe(j), stripes.stride, length, sums);
    };
    if (stripes.count <= kMostStreams) return update_pieces<kShortPiece>(static_cast<T*>(y), stripes.size, grain, add);
    update_pieces<kLongPiece>(static_cast<T*>(y), stripes.size, grain, add);
  });
}

}  // namespace kernels::cpu
