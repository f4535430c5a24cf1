// Minimum and maximum, computed on the floats' bits. That needs no conversion for the 16-bit types, and lets the
// compiler vectorize a reduction that must keep NaN.
#include <limits>
#include <mutex>

#include "kernels/cpu/backend.h"
#include "kernels/cpu/simd/elements.h"
#include "kernels/cpu/simd/streaming.h"
#include "kernels/cpu/simd/vectors.h"
#include "kernels/cpu/threads.h"

namespace kernels::cpu {
namespace {

// A float as the integer that has its bits.
template <class Integer, Integer kInfinityBits>
struct Encoding {
  using Bits = Integer;
  static constexpr Bits kInfinity = kInfinityBits, kMagnitude = std::numeric_limits<Bits>::max();

  static Bits magnitude(Bits bits) { return bits & kMagnitude; }
  // Integers that are ordered as the floats are. It is its own inverse.
  static Bits rank(Bits bits) { return bits ^ magnitude(bits >> (8 * sizeof(Bits) - 1)); }
};

Encoding<int32_t, 0x7f800000> encoding_of(float) { return {}; }
Encoding<int64_t, 0x7ff0000000000000> encoding_of(double) { return {}; }
Encoding<int16_t, 0x7c00> encoding_of(Float16) { return {}; }
Encoding<int16_t, 0x7f80> encoding_of(Bfloat16) { return {}; }

template <Extreme kExtreme, class E, class Bits = typename E::Bits>
struct Leader {
  Bits rank = kExtreme == Extreme::kMax ? std::numeric_limits<Bits>::min() : std::numeric_limits<Bits>::max();
  Bits magnitude = 0;  // The largest seen: above infinity's, it is a NaN's.

  void meet(Bits other_rank, Bits other_magnitude) {
    rank = kExtreme == Extreme::kMax ? std::max(rank, other_rank) : std::min(rank, other_rank);
    magnitude = std::max(magnitude, other_magnitude);
  }
  void meet(Bits bits) { meet(E::rank(bits), E::magnitude(bits)); }
  Bits winner() const { return magnitude > E::kInfinity ? magnitude : E::rank(rank); }
};

template <Extreme kExtreme, class E, class Bits = typename E::Bits>
Bits extreme_of(const Bits* x, int64_t size) {
  Leader<kExtreme, E> overall;
  std::mutex mutex;
  parallel_for(size, kGrainBytes / sizeof(Bits), [&](Range mine) {
    const auto local = vectorized([=] {
      Leader<kExtreme, E> leader;
      // One core draws more from memory through several streams. They may share a few elements.
      constexpr int64_t kStreams = 4, kLine = kLineBytes / sizeof(Bits), kBlock = 2 * kLine, kAhead = 32 * kLine;
      const int64_t gap = mine.size() / kStreams, end = mine.end - (kStreams - 1) * gap;
      const auto meet = [&](int64_t begin, int64_t length) {
        for (int64_t i = begin; i < begin + length; ++i) {
          for (int64_t stream = 0; stream < kStreams; ++stream) leader.meet(x[i + stream * gap]);
        }
      };
      int64_t i = mine.begin;
      // Prefetching gains from memory, and loses from a cache.
      for (; size * sizeof(Bits) >= kStreamingBytes && i + kAhead + kBlock <= end; i += kBlock) {
        for (int64_t stream = 0; stream < kStreams; ++stream) {
          for (const int64_t line : {kAhead, kAhead + kLine}) __builtin_prefetch(x + i + stream * gap + line, 0, 2);
        }
        meet(i, kBlock);
      }
      meet(i, end - i);
      return leader;
    });
    const std::lock_guard lock(mutex);
    overall.meet(local.rank, local.magnitude);
  });
  return overall.winner();
}

}  // namespace

void Backend::elemwise_max(Stream, Dtype dtype, int64_t size, const void* a, const void* b, void* out) const {
  dispatch(dtype, [&](auto zero) {
    using E = decltype(encoding_of(zero));
    using Bits = typename E::Bits;
    parallel_for(size, kGrainBytes / sizeof(Bits), [&](Range mine) {
      vectorized([=] {
        store_each(static_cast<Bits*>(out), size, mine, [=](int64_t i) {
          const Bits left = static_cast<const Bits*>(a)[i], right = static_cast<const Bits*>(b)[i];
          const Bits magnitude = std::max(E::magnitude(left), E::magnitude(right));
          const Bits larger = E::rank(left) > E::rank(right) ? left : right;
          return magnitude > E::kInfinity ? magnitude : larger;
        });
      });
    });
  });
}

bool Backend::may_hold_non_finite(Dtype dtype, int64_t size, const void* x) const {
  return dispatch(dtype, [&](auto zero) {
    using E = decltype(encoding_of(zero));
    const auto* bits = static_cast<const typename E::Bits*>(x);
    return vectorized([=] {
      typename E::Bits largest = 0;
#pragma omp simd reduction(max : largest) simdlen(64)
      for (int64_t i = 0; i < size; ++i) largest = std::max(largest, E::magnitude(bits[i]));
      return largest >= E::kInfinity;
    });
  });
}

void Backend::reduce(Stream, Extreme extreme, Dtype dtype, int64_t size, const void* x, void* out, void*,
                     int64_t) const {
  dispatch(dtype, [&](auto zero) {
    using E = decltype(encoding_of(zero));
    const auto* bits = static_cast<const typename E::Bits*>(x);
    *static_cast<typename E::Bits*>(out) =
        extreme == Extreme::kMax ? extreme_of<Extreme::kMax, E>(bits, size) : extreme_of<Extreme::kMin, E>(bits, size);
  });
}

}  // namespace kernels::cpu
