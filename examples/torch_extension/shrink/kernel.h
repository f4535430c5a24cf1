// Soft thresholding: moves each value towards zero by `amount`, and no further. It needs nothing of torch.
#pragma once

#include <cstdint>

constexpr float shrink(float x, float amount) { return x - (x > amount ? amount : x < -amount ? -amount : x); }

inline void shrink_on_cpu(const float* x, float* out, int64_t count, float amount) {
  for (int64_t i = 0; i < count; ++i) out[i] = shrink(x[i], amount);
}
