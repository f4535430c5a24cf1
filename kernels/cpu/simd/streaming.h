// Stores that go past the caches. An ordinary store first reads its line from memory, which for an array too large to
// stay in the cache is traffic wasted.
#ifndef KERNELS_CPU_SIMD_STREAMING_H_
#define KERNELS_CPU_SIMD_STREAMING_H_

#include "kernels/cpu/simd/vectors.h"
#include "kernels/shared/arithmetic.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace kernels::cpu {

constexpr int64_t kStreamingBytes = 32 << 20;

// Sets out[i] = value_at(i) over `range`, which is this thread's part of an array of `size` elements.
template <class T, class ValueAt>
void store_each(T* out, [[maybe_unused]] int64_t size, Range range, ValueAt value_at) {
#ifdef __x86_64__
  if (size * sizeof(T) >= kStreamingBytes) {
    constexpr int64_t kWidth = kLineBytes / sizeof(T);
    const VectorSplit split = split_into_vectors({out + range.begin}, range.size(), sizeof(T), kLineBytes);
    for (int64_t i = 0; i < split.singles(); ++i) {
      out[range.begin + split.single(i)] = value_at(range.begin + split.single(i));
    }
    for (int64_t i = 0; i < split.vectors; ++i) {
      const int64_t first = range.begin + split.vector(i);
      alignas(kLineBytes) T line[kWidth];
#pragma omp simd
      for (int64_t j = 0; j < kWidth; ++j) line[j] = value_at(first + j);
      for (int j = 0; j < 4; ++j) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(out + first) + j, reinterpret_cast<const __m128i*>(line)[j]);
      }
    }
    _mm_sfence();
    return;
  }
#endif
#pragma omp simd
  for (int64_t i = range.begin; i < range.end; ++i) out[i] = value_at(i);
}

}  // namespace kernels::cpu

#endif  // KERNELS_CPU_SIMD_STREAMING_H_
