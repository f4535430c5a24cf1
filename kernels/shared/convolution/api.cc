// The entry points of the convolution: shape deduction, every check, and the choice of algorithm.
#include <cstring>
#include <limits>
#include <string>

#include "kernels/shared/backend.h"

using namespace kernels;

namespace {

constexpr int64_t kMaxParameter = std::numeric_limits<int32_t>::max();

void require_parameter(const char* name, const int64_t (&pair)[2], int64_t least) {
  for (const int64_t value : pair) {
    require(value >= least && value <= kMaxParameter, name, " is ", Shape{2, {pair[0], pair[1]}},
            ", but each must be from ", least, " to ", kMaxParameter);
  }
}

Shape output_shape(const KernelsConv2d& conv, const Argument& x, const Argument& w) {
  require_rank(x, 4, "(images, channels, height, width)");
  require_rank(w, 4, "(filters, channels, height, width)");
  require(w.shape[1] == x.shape[1], "w has ", w.shape[1], " channels, but x has ", x.shape[1]);
  require_parameter("stride", conv.stride, 1);
  require_parameter("padding", conv.padding, 0);
  require_parameter("dilation", conv.dilation, 1);
  Shape shape{4, {x.shape[0], w.shape[0]}};
  for (const int axis : {0, 1}) {
    const char* side = axis ? "width" : "height";
    const int64_t taps = w.shape[2 + axis], padded = x.shape[2 + axis] + 2 * conv.padding[axis];
    require(taps > 0, "w has shape ", w.shape, ", but its ", side, " must not be 0");
    int64_t reach;
    require(!__builtin_mul_overflow(taps - 1, conv.dilation[axis], &reach) && reach < padded, "w has ", side, " ", taps,
            ", which at dilation ", conv.dilation[axis], " does not fit x's padded ", side, " of ", padded);
    shape.sizes[2 + axis] = (padded - reach - 1) / conv.stride[axis] + 1;
  }
  checked_size(shape, "y");
  return shape;
}

Convolution convolution_of(const KernelsConv2d* pointer) {
  const KernelsConv2d& conv = not_null(pointer, "conv");
  require(conv.direction >= 0 && conv.direction <= KERNELS_BACKWARD_FILTER, "direction ", conv.direction,
          " is unknown");
  const Argument x = described(&conv.x, "x"), w = described(&conv.w, "w");
  const Argument y = described(&conv.y, conv.direction == KERNELS_FORWARD ? "y" : "grad_y");
  require_shape(y, output_shape(conv, x, w));
  // Blame a tensor that is read before the one that is written.
  const Argument& first = conv.direction == KERNELS_BACKWARD_DATA ? y : x;
  const bool writes_w = conv.direction == KERNELS_BACKWARD_FILTER;
  for (const Argument& tensor : {writes_w ? y : w, x, w, y}) require_dtype_of(first, tensor);
  const auto pair = [](const int64_t (&values)[2]) { return std::array{values[0], values[1]}; };
  return {static_cast<Direction>(conv.direction), x, w, y, pair(conv.stride), pair(conv.padding), pair(conv.dilation)};
}

struct Choice {
  const ConvAlgorithm& algorithm;
  int64_t workspace_bytes;
};

Choice choose(const KernelsContext* context, const Convolution& conv, const char* forced) {
  const std::vector<ConvAlgorithm>& algorithms = backend_of(context).conv_algorithms();
  for (const ConvAlgorithm& algorithm : algorithms) {
    if (forced ? std::strcmp(forced, algorithm.name) != 0 : !algorithm.suits(conv)) continue;
    const std::optional<int64_t> bytes = conv.empty() ? 0 : algorithm.workspace_bytes(*context, conv);
    if (bytes) return {algorithm, *bytes};
    if (forced) {
      fail(KERNELS_UNSUPPORTED, "algorithm '", forced, "' cannot compute this convolution: let the heuristic choose");
    }
  }
  std::string names;
  for (const ConvAlgorithm& algorithm : algorithms) names += (names.empty() ? "" : ", ") + std::string(algorithm.name);
  fail(KERNELS_BAD_ARGUMENT, "algorithm '", forced ? forced : "", "' is not one of this device's: ", names);
}

}  // namespace

KernelsStatus kernels_conv2d_output_shape(const KernelsConv2d* conv, int64_t shape[4]) {
  return status_of([&] {
    not_null(conv, "conv");
    not_null(shape, "shape");
    const Shape deduced = output_shape(*conv, described(&conv->x, "x"), described(&conv->w, "w"));
    std::memcpy(shape, deduced.sizes.data(), sizeof deduced.sizes);
  });
}

const char* kernels_conv2d_algorithm(const KernelsBackend* backend, int64_t index) {
  const char* name = nullptr;
  status_of([&] { name = not_null(backend, "backend").conv_algorithms().at(index).name; });
  return name;
}

KernelsStatus kernels_conv2d_plan(const KernelsContext* context, const KernelsConv2d* conv, const char* algorithm,
                                  KernelsConv2dPlan* plan) {
  return status_of([&] {
    const Choice choice = choose(context, convolution_of(conv), algorithm);
    not_null(plan, "plan") = {choice.algorithm.name, with_slack(choice.workspace_bytes)};
  });
}

KernelsStatus kernels_conv2d(const KernelsContext* context, const KernelsConv2d* conv_in, const char* algorithm,
                             const KernelsWorkspace* workspace_in) {
  return status_of([&] {
    const Convolution conv = convolution_of(conv_in);
    const Choice choice = choose(context, conv, algorithm);
    const Memory workspace = checked(workspace_in, with_slack(choice.workspace_bytes));
    const Argument& out = conv.written();
    for (const Argument* tensor : {&conv.x, &conv.w, &conv.y}) {
      require_data(*tensor);
      require_apart(workspace, {*tensor});
      if (tensor != &out) require_apart(out, {*tensor});
    }
    if (!conv.empty()) {
      choice.algorithm.run(*context, conv, aligned_start(workspace), choice.workspace_bytes);
    } else if (out.size) {
      context->backend->fill(context->stream, out.dtype, out.size, 0, out.data);
    }
  });
}
