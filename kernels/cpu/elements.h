// The CPU's element types, and conversions between runs of them.
#ifndef KERNELS_CPU_ELEMENTS_H_
#define KERNELS_CPU_ELEMENTS_H_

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

// For the types that compilers can widen inside a vectorized loop.
inline float value_of(float value) { return value; }
inline double value_of(double value) { return value; }
inline float value_of(Bfloat16 value) { return bit_cast<float>(static_cast<uint32_t>(value) << 16); }

}  // namespace kernels::cpu

#endif  // KERNELS_CPU_ELEMENTS_H_
