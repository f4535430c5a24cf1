// OpenMP's threads, which are also torch's: the two share a pool instead of fighting over the cores.
#ifndef KERNELS_CPU_THREADS_H_
#define KERNELS_CPU_THREADS_H_

#include <omp.h>

#include <algorithm>
#include <exception>

#include "kernels/shared/arithmetic.h"

namespace kernels::cpu {

// OpenBLAS has buffers for this many callers at once.
constexpr int64_t kMaxThreads = 64;

// A thread gets at least this much memory to go through.
constexpr int64_t kGrainBytes = 128 << 10;

// A workspace is sized for this many threads, so that it stays right if the caller changes their number.
inline int64_t processors() {
  static const int64_t count = std::min<int64_t>(omp_get_num_procs(), kMaxThreads);
  return count;
}

inline int64_t available_threads() {
  return omp_in_parallel() ? 1 : std::min<int64_t>(omp_get_max_threads(), kMaxThreads);
}

// Calls `body(Range)` on parts of [0, size), each about `grain` long or longer.
template <class Body>
void parallel_for(int64_t size, int64_t grain, Body body) {
  const int64_t parts = size < 2 * grain ? 1 : std::min(available_threads(), size / std::max<int64_t>(grain, 1));
  if (parts <= 1) return body(Range{0, size});
  // Where there is room, parts begin on different cache lines.
  const int64_t length = round_up(ceil_div(size, parts), grain >= 1024 ? 64 : 1);
  std::exception_ptr error;
#pragma omp parallel for schedule(static, 1)
  for (int64_t begin = 0; begin < size; begin += length) {
    try {
      body(Range{begin, std::min(size, begin + length)});
    } catch (...) {
#pragma omp critical
      error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace kernels::cpu

#endif  // KERNELS_CPU_THREADS_H_
