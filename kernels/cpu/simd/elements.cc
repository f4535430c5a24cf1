#include "kernels/cpu/simd/elements.h"

#include <cmath>

#include "kernels/cpu/simd/vectors.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace kernels::cpu {
namespace {

// Drops the low bits, rounding to nearest and ties to even.
uint32_t shift_and_round(uint32_t bits, int dropped) {
  return (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

Float16 narrow(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value), magnitude = bits & 0x7fffffff;
  // From 0.5 to 1, floats are as far apart as float16's subnormals, so the addition rounds as they must be rounded.
  const uint32_t subnormal = bit_cast<uint32_t>(std::fabs(value) + 0.5f) - bit_cast<uint32_t>(0.5f);
  const uint32_t thin = magnitude > kFloatInfinity    ? 0x7e00
                        : std::fabs(value) < 0x1p-14f ? subnormal
                                                      : std::min(shift_and_round(magnitude - kRebias, 13), 0x7c00u);
  return static_cast<Float16>(thin | (bits >> 16 & 0x8000));
}

// Compilers do not vectorize these two by themselves. Each returns how many elements it has done.
#ifdef __x86_64__
KERNELS_AVX2 int64_t convert_with_f16c(const Float16* from, int64_t size, float* to) {
  for (int64_t i = 0; i + 8 <= size; i += 8) {
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
  }
  return size - size % 8;
}

KERNELS_AVX2 int64_t convert_with_f16c(const float* from, int64_t size, Float16* to) {
  for (int64_t i = 0; i + 8 <= size; i += 8) {
    const __m128i thin = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), thin);
  }
  return size - size % 8;
}
#endif

template <class From, class To>
int64_t convert_vectors([[maybe_unused]] const From* from, [[maybe_unused]] int64_t size, [[maybe_unused]] To* to) {
#ifdef __x86_64__
  if (instruction_set != InstructionSet::kBaseline) return convert_with_f16c(from, size, to);
#endif
  return 0;
}

}  // namespace

void convert(const Float16* from, int64_t size, float* to) {
  for (int64_t i = convert_vectors(from, size, to); i < size; ++i) to[i] = value_of(from[i]);
}

void convert(const float* from, int64_t size, Float16* to) {
  for (int64_t i = convert_vectors(from, size, to); i < size; ++i) to[i] = narrow(from[i]);
}

void convert(const Bfloat16* from, int64_t size, float* to) {
  vectorized([=] {
    for (int64_t i = 0; i < size; ++i) to[i] = value_of(from[i]);
  });
}

void convert(const float* from, int64_t size, Bfloat16* to) {
  vectorized([=] {
    for (int64_t i = 0; i < size; ++i) {
      const uint32_t bits = bit_cast<uint32_t>(from[i]);
      to[i] = static_cast<Bfloat16>((bits & 0x7fffffff) > kFloatInfinity ? 0x7fc0 : shift_and_round(bits, 16));
    }
  });
}

}  // namespace kernels::cpu
