// The CPU's element types, and conversions between runs of them.
#ifndef KERNELS_CPU_ELEMENTS_H_
#define KERNELS_CPU_ELEMENTS_H_

#include <algorithm>
#include <cstring>

#include "kernels/shared/dtype.h"

namespace kernels::cpu {

template <class To, class From>
To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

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

// `from` in its accumulator's type: `buffer`, unless it is so already.
template <class T>
const Accumulator<T>* widened(const T* from, int64_t size, Accumulator<T>* buffer) {
  if constexpr (std::is_same_v<T, Accumulator<T>>) {
    return from;
  } else {
    convert(from, size, buffer);
    return buffer;
  }
}

}  // namespace kernels::cpu

#endif  // KERNELS_CPU_ELEMENTS_H_
