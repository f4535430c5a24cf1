// A checked convolution, and the interface of the algorithms that compute one.
#ifndef KERNELS_SHARED_CONVOLUTION_CONVOLUTION_H_
#define KERNELS_SHARED_CONVOLUTION_CONVOLUTION_H_

#include <array>
#include <optional>

#include "kernels/shared/argument.h"

namespace kernels {

enum class Direction {
  kForward = KERNELS_FORWARD,
  kBackwardData = KERNELS_BACKWARD_DATA,
  kBackwardFilter = KERNELS_BACKWARD_FILTER,
};

struct Convolution {
  Direction direction;
  Argument x, w, y;
  std::array<int64_t, 2> stride, padding, dilation;

  const Argument& written() const {
    return direction == Direction::kForward ? y : direction == Direction::kBackwardData ? x : w;
  }
  // Whether every sum is empty. Algorithms never see such a convolution.
  bool empty() const { return !x.size || !w.size || !y.size; }
};

// What our own algorithms keep their workspace to, whatever the size of x.
constexpr int64_t kWorkspaceBudget = int64_t{256} << 20;

struct ConvAlgorithm {
  const char* name;
  // Nothing if the algorithm cannot compute this convolution.
  std::optional<int64_t> (*workspace_bytes)(const KernelsContext&, const Convolution&);
  void (*run)(const KernelsContext&, const Convolution&, char* aligned_workspace, int64_t bytes);
  // Whether the heuristic may pick it, rather than a later one.
  bool (*suits)(const Convolution&) = [](const Convolution&) { return true; };
};

}  // namespace kernels

#endif  // KERNELS_SHARED_CONVOLUTION_CONVOLUTION_H_
