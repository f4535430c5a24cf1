// How the direct convolution cuts up its work, so that each piece stays in a thread's caches.
#ifndef KERNELS_CPU_CONVOLUTION_BLOCKING_H_
#define KERNELS_CPU_CONVOLUTION_BLOCKING_H_

#include <algorithm>
#include <optional>

#include "kernels/cpu/convolution/correlation.h"

namespace kernels::cpu {

// [0, size) in parts of one length, but for the last.
struct Cut {
  int64_t size, length;

  int64_t parts() const { return ceil_div(size, length); }
  Range operator[](int64_t i) const { return {i * length, std::min(size, (i + 1) * length)}; }
};

// Whole lines of the output, for as many filters as a row of products holds.
struct Block {
  Range images, lines, filters;
};

struct Blocking {
  // The output is cut into blocks, and each of its sums into slices.
  Cut images, lines, filters;
  Cut tap_lines, channels;

  // Each lane has buffers of its own. Where blocks are fewer than lanes, several lanes share out one's slices.
  int64_t lanes, lanes_per_block;

  // 16-bit pixels are copied, as the words that are multiplied. Their planes start this many words apart.
  int64_t words_per_slice, plane_stride;

  int64_t pixel_bytes, weight_bytes, sum_bytes, narrow_bytes;

  int64_t blocks() const { return images.parts() * lines.parts() * filters.parts(); }
  int64_t slices() const { return tap_lines.parts() * channels.parts(); }
  int64_t lane_bytes() const { return pixel_bytes + weight_bytes + sum_bytes + narrow_bytes; }

  Block block(int64_t i) const {
    const int64_t rest = i / filters.parts();
    return {images[rest / lines.parts()], lines[rest % lines.parts()], filters[i % filters.parts()]};
  }
};

// Nothing if one line is too long for a lane's part of kWorkspaceBudget.
std::optional<Blocking> blocking_for(const Correlation& c);

}  // namespace kernels::cpu

#endif  // KERNELS_CPU_CONVOLUTION_BLOCKING_H_
