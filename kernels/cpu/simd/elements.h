// The CPU's element types, and conversions between runs of them.
#ifndef KERNELS_CPU_SIMD_ELEMENTS_H_
#define KERNELS_CPU_SIMD_ELEMENTS_H_

#include <algorithm>
#include <cstring>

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

// Narrowing rounds to nearest, ties to even.
void convert(const Float16* from, int64_t size, float* to);
void convert(const float* from, int64_t size, Float16* to);
void convert(const Bfloat16* from, int64_t size, float* to);
void convert(const float* from, int64_t size, Bfloat16* to);

template <class T>
void convert(const T* from, int64_t size, T* to) {
  std::copy_n(from, size, to);
}

constexpr uint32_t kFloatInfinity = 0x7f800000;

// The difference of float's and float16's exponent biases, in float's exponent field.
constexpr uint32_t kRebias = (127 - 15) << 23;

// These have no branches, so that a loop around them can be vectorized.
inline float value_of(float value) { return value; }
inline double value_of(double value) { return value; }
inline float value_of(Bfloat16 value) { return bit_cast<float>(static_cast<uint32_t>(value) << 16); }
inline float value_of(Float16 value) {
  const int32_t bits = static_cast<uint16_t>(value), magnitude = bits & 0x7fff;
  const uint32_t is_special = -(magnitude >= 0x7c00), is_subnormal = -(magnitude < 0x400);
  const uint32_t normal = ((magnitude << 13) + kRebias) | (is_special & kFloatInfinity);
  const uint32_t subnormal = bit_cast<uint32_t>(magnitude * 0x1p-24f);
  return bit_cast<float>((subnormal & is_subnormal) | (normal & ~is_subnormal) | (bits & 0x8000u) << 16);
}

}  // namespace kernels::cpu

#endif  // KERNELS_CPU_SIMD_ELEMENTS_H_
