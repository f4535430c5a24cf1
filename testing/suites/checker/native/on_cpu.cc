#include <cstdint>

#define EACH_THREAD [=]

template <typename Body>
int Launch(int64_t threads, void* /*stream*/, Body body) {
  for (int64_t i = 0; i < threads; ++i) body(i);
  return 0;
}

#include "testing/suites/checker/native/kernels.h"
