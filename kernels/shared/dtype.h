#ifndef KERNELS_SHARED_DTYPE_H_
#define KERNELS_SHARED_DTYPE_H_

#include <cstdint>
#include <type_traits>

#include "kernels/kernels.h"

namespace kernels {

enum class Dtype {
  kFloat32 = KERNELS_FLOAT32,
  kFloat64 = KERNELS_FLOAT64,
  kFloat16 = KERNELS_FLOAT16,
  kBfloat16 = KERNELS_BFLOAT16,
};

constexpr int64_t size_of(Dtype dtype) { return dtype == Dtype::kFloat64 ? 8 : dtype == Dtype::kFloat32 ? 4 : 2; }

// What sums are kept in.
constexpr Dtype accumulator_of(Dtype dtype) { return dtype == Dtype::kFloat64 ? dtype : Dtype::kFloat32; }
template <class T>
using Accumulator = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls `body` with a value of the dtype's C++ type. Each back end has 16-bit types of its own.
template <class Float16, class Bfloat16, class Body>
auto dispatch_among(Dtype dtype, Body body) {
  if (dtype == Dtype::kFloat32) return body(float{});
  if (dtype == Dtype::kFloat64) return body(double{});
  if (dtype == Dtype::kFloat16) return body(Float16{});
  return body(Bfloat16{});
}

}  // namespace kernels

#endif  // KERNELS_SHARED_DTYPE_H_
