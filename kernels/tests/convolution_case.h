// Checks one direction of one convolution against its definition.
#ifndef KERNELS_TESTS_CONVOLUTION_CASE_H_
#define KERNELS_TESTS_CONVOLUTION_CASE_H_

#include <array>

#include "kernels/tests/fixture.h"

namespace kernels {

struct ConvolutionCase {
  Sizes x, w;
  std::array<int64_t, 2> stride, padding, dilation;

  Sizes y() const {
    const auto side = [&](int i) {
      return (x[2 + i] + 2 * padding[i] - dilation[i] * (w[2 + i] - 1) - 1) / stride[i] + 1;
    };
    return {x[0], w[0], side(0), side(1)};
  }

  KernelsConv2d with(const Tensor& x, const Tensor& w, const Tensor& y, int direction) const {
    return {x.get(),  w.get(), y.get(), {stride[0], stride[1]}, {padding[0], padding[1]}, {dilation[0], dilation[1]},
            direction};
  }

  // Calls term(index in y, index in x, index in w) for each product of the forward sum.
  template <class Term>
  void for_each_term(Term term) const {
    const Sizes out = y();
    const int64_t taps = w[1] * w[2] * w[3];
    for (int64_t i = 0; i < size_of(out); ++i) {
      const int64_t image = i / out[3] / out[2] / out[1], filter = i / out[3] / out[2] % out[1];
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t row = i / out[3] % out[2] * stride[0] - padding[0] + tap / w[3] % w[2] * dilation[0];
        const int64_t column = i % out[3] * stride[1] - padding[1] + tap % w[3] * dilation[1];
        if (row < 0 || row >= x[2] || column < 0 || column >= x[3]) continue;
        term(i, ((image * x[1] + tap / w[3] / w[2]) * x[2] + row) * x[3] + column, filter * taps + tap);
      }
    }
  }

  // `algorithm` may be null.
  void check(const KernelsContext& context, Format format, int direction, const char* algorithm, int offset = 0) const {
    SCOPED_TRACE(testing::PrintToString(std::tie(x, w, stride, padding, dilation, direction, offset)));
    // In the order of the directions that write them. That one starts as NaN.
    const Sizes shapes[] = {y(), x, w};
    Values values[3];
    for (const int i : {0, 1, 2}) values[i] = i == direction ? Values() : small_integers(size_of(shapes[i]));
    const auto tensor = [&](int i) { return Tensor(format, shapes[i], values[i], offset); };
    const Tensor tensors[] = {tensor(0), tensor(1), tensor(2)};

    const KernelsConv2d conv = with(tensors[1], tensors[2], tensors[0], direction);
    KernelsConv2dPlan plan;
    ASSERT_OK(kernels_conv2d_plan(&context, &conv, algorithm, &plan));
    SCOPED_TRACE(std::string("algorithm ") + plan.algorithm);
    const Tensor scratch(kFloat16, {(plan.workspace_bytes + 1) / 2}, {}, offset);
    const KernelsWorkspace workspace{scratch.get().data, plan.workspace_bytes};
    ASSERT_OK(kernels_conv2d(&context, &conv, algorithm, &workspace));
    scratch.check_guards();

    values[direction].resize(size_of(shapes[direction]));
    const int first = (direction + 1) % 3, second = (direction + 2) % 3;
    for_each_term([&](auto... indices) {
      const int64_t at[] = {indices...};
      values[direction][at[direction]] += values[first][at[first]] * values[second][at[second]];
    });
    for (const int i : {0, 1, 2}) EXPECT_TRUE(tensors[i].holds(values[i])) << "in " << "yxw"[i];
  }
};

// Small, and with each axis its own taps, stride, padding and dilation.
inline ConvolutionCase random_convolution() {
  const auto between = [](int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(devtest::rng());
  };
  const int64_t channels = between(1, 3);
  ConvolutionCase conv{{between(1, 3), channels, 0, 0}, {between(1, 3), channels, 0, 0}, {}, {}, {}};
  for (const int i : {0, 1}) {
    conv.w[2 + i] = between(1, 4), conv.stride[i] = between(1, 6);
    conv.padding[i] = between(0, 5), conv.dilation[i] = between(1, 4);
    const int64_t least = conv.dilation[i] * (conv.w[2 + i] - 1) + 1 - 2 * conv.padding[i];
    conv.x[2 + i] = std::max<int64_t>(least, 1) + between(0, 9);
  }
  return conv;
}

}  // namespace kernels

#endif  // KERNELS_TESTS_CONVOLUTION_CASE_H_
