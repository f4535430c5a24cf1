// The three directions of a convolution as one sum, and which of its terms lie inside the image.
#ifndef KERNELS_CPU_CONVOLUTION_CORRELATION_H_
#define KERNELS_CPU_CONVOLUTION_CORRELATION_H_

#include <vector>

#include "kernels/shared/arithmetic.h"
#include "kernels/shared/convolution/convolution.h"

namespace kernels::cpu {

// A tensor as a matrix of dense planes.
struct Planes {
  void* data;
  int64_t count[2], stride[2];
  int64_t height, width;

  template <class T>
  T* line(int64_t i, int64_t j, int64_t line) const {
    return static_cast<T*>(data) + i * stride[0] + j * stride[1] + line * width;
  }
};

// Positions along one axis at which the same taps are inside. Each reads its `origin` plus each tap's `shift`.
struct Stretch {
  struct Position {
    int64_t index, origin;
  };
  struct Tap {
    int64_t index, shift;
  };
  std::vector<Position> positions;
  std::vector<Tap> taps;
};

// Along one axis, a position and a tap read pixel (position * step + tap * tap_step + start) / divisor, if that is a
// whole number below `size`.
struct Walk {
  int64_t size, step, tap_step, start, divisor;

  // All that these can read.
  Range pixels(Range positions, Range taps) const;
  // The most that so many can.
  int64_t span(int64_t positions, int64_t taps) const;
  std::vector<Stretch> stretches(Range positions, Range taps) const;
};

// out[image][filter][position] is the sum over channels and taps of
// in[image][channel][pixel] * weights[filter][channel][tap].
struct Correlation {
  Dtype dtype;
  Planes in, weights, out;
  Walk h, w;
  // Whether a tap outside is a zero that is multiplied, rather than no term at all. Infinity tells them apart.
  bool is_padded;

  int64_t images() const { return in.count[0]; }
  int64_t channels() const { return in.count[1]; }
  int64_t filters() const { return weights.count[0]; }
};

Correlation correlation_of(const Convolution& conv);

}  // namespace kernels::cpu

#endif  // KERNELS_CPU_CONVOLUTION_CORRELATION_H_
