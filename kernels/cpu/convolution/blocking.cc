#include "kernels/cpu/convolution/blocking.h"

#include "kernels/cpu/gemm/products.h"
#include "kernels/cpu/threads.h"

namespace kernels::cpu {
namespace {

// A slice's weights, a block's sums and its copied pixels should stay in the second cache.
constexpr int64_t kSliceTerms = 576, kMostPositions = 1600, kPixelBytes = 1 << 20;

// Fewer positions than this do not repay the transposing of the weights.
constexpr int64_t kFewPositions = 96;

constexpr int64_t kMaxLaneBytes = kWorkspaceBudget / kMaxThreads;

// The tables of offsets grow with a line's positions times its taps.
constexpr double kMaxLineTerms = 1 << 18;

Cut even_cut(int64_t size, int64_t longest, int64_t multiple = 1) {
  return {size, round_up(ceil_div(size, ceil_div(size, std::max(longest, multiple))), multiple)};
}

// With blocks of about so many positions.
Blocking blocking_with(const Correlation& c, int64_t lanes, int64_t positions) {
  const int64_t sum_size = size_of(accumulator_of(c.dtype)), per_word = channels_per_word(c.dtype);
  Blocking b{};
  b.images = even_cut(c.images(), ceil_div(positions, c.out.height * c.out.width));
  b.lines = even_cut(c.out.height, ceil_div(positions, c.out.width));
  b.filters = even_cut(c.filters(), kProductRowBytes / sum_size, kLineBytes / sum_size);
  b.tap_lines = even_cut(c.weights.height, kSliceTerms / c.weights.width);
  const int64_t taps = b.tap_lines.length * c.weights.width;
  b.channels = even_cut(c.channels(), kSliceTerms / taps / per_word * per_word, per_word);
  b.lanes = lanes;
  b.lanes_per_block = std::max<int64_t>(std::min(lanes / b.blocks(), b.slices() / 4), 1);
  b.words_per_slice = b.channels.length / per_word;
  b.weight_bytes = b.words_per_slice * taps * kProductRowBytes;
  b.sum_bytes = b.images.length * b.lines.length * c.out.width * kProductRowBytes;
  if (size_of(c.dtype) == 2) {
    // An odd number of cache lines, so that planes do not compete for the same sets of the cache.
    constexpr int64_t kLineWords = kLineBytes / sizeof(float);
    b.plane_stride = round_up(c.h.span(b.lines.length, b.tap_lines.length) * c.in.width, kLineWords) | kLineWords;
    b.pixel_bytes = b.images.length * b.words_per_slice * b.plane_stride * sizeof(float);
    b.narrow_bytes = std::max(b.weight_bytes, b.sum_bytes / 2);
  }
  return b;
}

bool keeps_lanes_busy(const Blocking& b) {
  const int64_t alike = b.filters.size % b.filters.length ? b.blocks() / b.filters.parts() : b.blocks();
  return alike * b.lanes_per_block % b.lanes == 0 || b.blocks() > 8 * b.lanes;
}

}  // namespace

std::optional<Blocking> blocking_for(const Correlation& c) {
  if (static_cast<double>(c.out.width) * c.weights.width > kMaxLineTerms) return std::nullopt;
  const int64_t all_positions = c.images() * c.out.height * c.out.width;
  const double work =
      static_cast<double>(all_positions) * c.filters() * c.channels() * c.weights.height * c.weights.width;
  const int64_t lanes = threads_worth(work, processors());
  for (int64_t positions = std::min(kMostPositions, all_positions);; positions = positions * 7 / 8) {
    const Blocking b = blocking_with(c, lanes, positions);
    if (positions < kFewPositions || (keeps_lanes_busy(b) && b.pixel_bytes <= kPixelBytes)) {
      return b.lane_bytes() <= kMaxLaneBytes ? std::optional(b) : std::nullopt;
    }
  }
}

}  // namespace kernels::cpu
