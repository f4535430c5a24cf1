// Vector instructions, chosen at run time. Loops are plain C++, which the compiler vectorizes once for each set.
#ifndef KERNELS_CPU_VECTORS_H_
#define KERNELS_CPU_VECTORS_H_

#include <atomic>

namespace kernels::cpu {

enum class InstructionSet { kBaseline, kAvx2, kAvx512, kAvx512Bf16 };

// The best that this processor has. Tests lower it, to run the other versions.
extern std::atomic<InstructionSet> instruction_set;

#ifdef __x86_64__
#define KERNELS_AVX2 __attribute__((target("avx2,f16c")))
#define KERNELS_AVX512 __attribute__((target("avx2,f16c,avx512f,avx512bw,avx512dq,avx512vl")))
#define KERNELS_AVX512_BF16 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")))

template <class Loop>
KERNELS_AVX2 __attribute__((flatten)) auto with_avx2(Loop loop) {
  return loop();
}

template <class Loop>
KERNELS_AVX512 __attribute__((flatten)) auto with_avx512(Loop loop) {
  return loop();
}
#endif

// `loop` should capture by value, so that the compiler knows that its stores change no bound or pointer.
template <class Loop>
auto vectorized(Loop loop) {
#ifdef __x86_64__
  if (instruction_set >= InstructionSet::kAvx512) return with_avx512(loop);
  if (instruction_set == InstructionSet::kAvx2) return with_avx2(loop);
#endif
  return loop();
}

}  // namespace kernels::cpu

#endif  // KERNELS_CPU_VECTORS_H_
