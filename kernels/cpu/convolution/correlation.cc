#include "kernels/cpu/convolution/correlation.h"

#include <algorithm>
#include <cstdlib>

namespace kernels::cpu {
namespace {

Planes planes_of(const Argument& tensor) {
  const Shape& s = tensor.shape;
  return {tensor.data, {s[0], s[1]}, {s[1] * s[2] * s[3], s[2] * s[3]}, s[2], s[3]};
}

Planes swapped(const Planes& p) {
  return {p.data, {p.count[1], p.count[0]}, {p.stride[1], p.stride[0]}, p.height, p.width};
}

}  // namespace

Range Walk::pixels(Range positions, Range taps) const {
  const int64_t first = taps.begin * tap_step, last = (taps.end - 1) * tap_step;
  const int64_t low = (positions.begin * step + std::min(first, last) + start) / divisor;
  const int64_t high = ((positions.end - 1) * step + std::max(first, last) + start) / divisor;
  return {std::clamp<int64_t>(low, 0, size), std::clamp<int64_t>(high + 1, 0, size)};
}

int64_t Walk::span(int64_t positions, int64_t taps) const {
  return std::min(size, ceil_div((positions - 1) * step + (taps - 1) * std::abs(tap_step), divisor) + 1);
}

std::vector<Stretch> Walk::stretches(Range positions, Range taps) const {
  std::vector<Stretch> result;
  std::vector<Stretch::Tap> inside;
  const auto same_taps = [&](const Stretch& stretch) {
    return std::equal(inside.begin(), inside.end(), stretch.taps.begin(), stretch.taps.end(),
                      [](auto a, auto b) { return a.index == b.index; });
  };
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    int64_t origin = 0;
    inside.clear();
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      const int64_t reach = position * step + tap * tap_step + start, pixel = reach / divisor;
      if (reach < 0 || reach % divisor || pixel >= size) continue;
      if (inside.empty()) origin = pixel;
      inside.push_back({tap, pixel - origin});
    }
    auto stretch = std::find_if(result.begin(), result.end(), same_taps);
    if (stretch == result.end()) stretch = result.insert(stretch, {{}, inside});
    stretch->positions.push_back({position, origin});
  }
  return result;
}

Correlation correlation_of(const Convolution& conv) {
  const auto walk = [&](int i) -> Walk {
    const int64_t stride = conv.stride[i], padding = conv.padding[i], dilation = conv.dilation[i];
    if (conv.direction == Direction::kForward) return {conv.x.shape[2 + i], stride, dilation, -padding, 1};
    if (conv.direction == Direction::kBackwardData) return {conv.y.shape[2 + i], 1, -dilation, padding, stride};
    return {conv.x.shape[2 + i], dilation, stride, -padding, 1};
  };
  const Planes x = planes_of(conv.x), w = planes_of(conv.w), y = planes_of(conv.y);
  const bool pads = conv.padding[0] || conv.padding[1];
  if (conv.direction == Direction::kForward) return {conv.x.dtype, x, w, y, walk(0), walk(1), pads};
  if (conv.direction == Direction::kBackwardData) return {conv.x.dtype, y, swapped(w), x, walk(0), walk(1), false};
  // The gradient of y slides over x, and the sum runs over the images.
  return {conv.x.dtype, swapped(x), swapped(y), swapped(w), walk(0), walk(1), pads};
}

}  // namespace kernels::cpu
