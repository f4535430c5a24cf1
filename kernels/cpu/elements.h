// The CPU's element types, and conversions between runs of them.
#ifndef KERNELS_CPU_ELEMENTS_H_
#define KERNELS_CPU_ELEMENTS_H_

#include <algorithm>
#include <cstring>
#include <limits>

#include "kernels/shared/arithmetic.h"
#include "kernels/shared/dtype.h"

namespace kernels::cpu {

// Only storage: arithmetic is done on floats.
enum class Float16 : uint16_t {};
enum class Bfloat16 : uint16_t {};

template <class Body>
auto dispatch(Dtype dtype, Body body) {
  return dispatch_among<Float16, Bfloat16>(dtype, body);
}

// A float as the integer that has its bits.
template <class Integer, Integer kInfinityBits>
struct Encoding {
  using Bits = Integer;
  static constexpr Bits kInfinity = kInfinityBits, kMagnitude = std::numeric_limits<Bits>::max();

  static Bits magnitude(Bits bits) { return bits & kMagnitude; }
  // Integers that are ordered as the floats are. It is its own inverse.
  static Bits rank(Bits bits) { return bits ^ magnitude(bits >> (8 * sizeof(Bits) - 1)); }
};

inline Encoding<int32_t, 0x7f800000> encoding_of(float) { return {}; }
inline Encoding<int64_t, 0x7ff0000000000000> encoding_of(double) { return {}; }
inline Encoding<int16_t, 0x7c00> encoding_of(Float16) { return {}; }
inline Encoding<int16_t, 0x7f80> encoding_of(Bfloat16) { return {}; }

// Narrowing rounds to nearest, ties to even.
void convert(const Float16* from, int64_t size, float* to);
void convert(const float* from, int64_t size, Float16* to);
void convert(const Bfloat16* from, int64_t size, float* to);
void convert(const float* from, int64_t size, Bfloat16* to);

template <class T>
void convert(const T* from, int64_t size, T* to) {
  std::copy_n(from, size, to);
}

// For the types that compilers can widen inside a vectorized loop.
inline float value_of(float value) { return value; }
inline double value_of(double value) { return value; }
inline float value_of(Bfloat16 value) { return bit_cast<float>(static_cast<uint32_t>(value) << 16); }

}  // namespace kernels::cpu

#endif  // KERNELS_CPU_ELEMENTS_H_
