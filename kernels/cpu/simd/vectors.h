// Vector instructions, chosen at run time. Loops are written once, and compiled once for each set.
#ifndef KERNELS_CPU_SIMD_VECTORS_H_
#define KERNELS_CPU_SIMD_VECTORS_H_

#include <atomic>
#include <cstdint>
#include <type_traits>

namespace kernels::cpu {

// Of the cache, and of the widest vector.
constexpr int64_t kLineBytes = 64;

enum class InstructionSet { kBaseline, kAvx2, kAvx512, kAvx512Bf16 };

// The best that this processor has. Tests lower it, to run the other versions.
extern std::atomic<InstructionSet> instruction_set;

template <class T, int kLanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kLanes * sizeof(T)), aligned(sizeof(T)), may_alias));
};

// Arrays of vectors stay in registers only if the loops over them are unrolled.
#define KERNELS_UNROLL _Pragma("GCC unroll 16")

template <int kBytes>
using VectorBytes = std::integral_constant<int, kBytes>;

#ifdef __x86_64__
#define KERNELS_AVX2 __attribute__((target("avx2,f16c,fma")))
#define KERNELS_AVX512 __attribute__((target("avx2,f16c,fma,avx512f,avx512bw,avx512dq,avx512vl")))
#define KERNELS_AVX512_BF16 __attribute__((target("avx2,f16c,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")))

template <class Loop>
KERNELS_AVX2 __attribute__((flatten)) auto with_avx2(Loop loop) {
  return loop(VectorBytes<32>());
}

template <class Loop>
KERNELS_AVX512 __attribute__((flatten)) auto with_avx512(Loop loop) {
  return loop(VectorBytes<64>());
}
#endif

// Calls `loop(VectorBytes)`, compiled for the instruction set that has such vectors. It should capture by value, so
// that the compiler knows that its stores change no bound or pointer.
template <class Loop>
auto with_vectors(Loop loop) {
#ifdef __x86_64__
  if (instruction_set >= InstructionSet::kAvx512) return with_avx512(loop);
  if (instruction_set == InstructionSet::kAvx2) return with_avx2(loop);
#endif
  return loop(VectorBytes<16>());
}

// The same for a plain loop, which the compiler vectorizes.
template <class Loop>
auto vectorized(Loop loop) {
  return with_vectors([=](auto) { return loop(); });
}

}  // namespace kernels::cpu

#endif  // KERNELS_CPU_SIMD_VECTORS_H_
