#include "kernels/cpu/backend.h"
#include "kernels/cpu/elements.h"
#include "kernels/cpu/streaming.h"
#include "kernels/cpu/threads.h"
#include "kernels/cpu/vectors.h"

namespace kernels::cpu {
namespace {

// Elements that are widened at a time: few enough to stay in the first cache.
constexpr int64_t kBlock = 1024;

// Calls `update(sums, start, length)` on blocks of `out` in its accumulator's type, and rounds them back.
template <class T, class Update>
void update_blocks(T* out, int64_t size, int64_t grain, Update update) {
  parallel_for(size, grain, [&](Range mine) {
    alignas(64) Accumulator<T> sums[kBlock];
    for (int64_t start = mine.begin; start < mine.end; start += kBlock) {
      const int64_t length = std::min(kBlock, mine.end - start);
      convert(out + start, length, sums);
      update(sums, start, length);
      convert(sums, length, out + start);
    }
  });
}

// Adds kCount stripes in one pass, in their order.
template <int kCount, class T>
void add_some(const T* x, int64_t stride, int64_t length, Accumulator<T>* __restrict__ sums) {
  if constexpr (std::is_same_v<T, Float16>) {
    // In short pieces, so that all the stripes stream from memory at once.
    constexpr int64_t kPiece = 128;
    alignas(64) float wide[kCount * kPiece];
    for (int64_t i = 0; i < length; i += kPiece) {
      const int64_t piece = std::min(kPiece, length - i);
      for (int j = 0; j < kCount; ++j) convert(x + j * stride + i, piece, wide + j * kPiece);
      add_some<kCount>(wide, kPiece, piece, sums + i);
    }
  } else {
    vectorized([=] {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) {
        Accumulator<T> sum = sums[i];
#pragma GCC unroll 8
        for (int j = 0; j < kCount; ++j) sum += value_of(x[j * stride + i]);
        sums[i] = sum;
      }
    });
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
    update_blocks(static_cast<T*>(out), size, kGrainBytes / sizeof(T), [&](auto* values, int64_t, int64_t length) {
      for (int64_t i = 0; i < length; ++i) values[i] *= by;
    });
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
    update_blocks(static_cast<T*>(y), stripes.size, grain, [&](auto* sums, int64_t start, int64_t length) {
      const auto stripe = [&](int64_t j) { return static_cast<const T*>(x) + j * stripes.stride + start; };
      int64_t j = 0;
      for (; j + 8 <= stripes.count; j += 8) add_some<8>(stripe(j), stripes.stride, length, sums);
      for (; j + 3 <= stripes.count; j += 3) add_some<3>(stripe(j), stripes.stride, length, sums);
      for (; j < stripes.count; ++j) add_some<1>(stripe(j), stripes.stride, length, sums);
    });
  });
}

}  // namespace kernels::cpu
