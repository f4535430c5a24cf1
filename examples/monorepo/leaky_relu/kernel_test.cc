#include <vector>

#include "devtest/device_test.h"
#include "leaky_relu/leaky_relu.h"

namespace {

cudaStream_t Stream() { return static_cast<cudaStream_t>(devtest::stream()); }

TEST(LeakyRelu, ScalesNegativeValues) {
  const devtest::Buffer<float> x{-4.0f, 0.0f, 3.0f};
  devtest::Buffer<float> out(x.size());
  ASSERT_EQ(leaky_relu(x.data(), out.data(), 3, 0.25f, Stream()), cudaSuccess);
  EXPECT_EQ(out.read(), (std::vector<float>{-1.0f, 0.0f, 3.0f}));
}

TEST(LeakyRelu, AcceptsNoValues) { EXPECT_EQ(leaky_relu(nullptr, nullptr, 0, 0.25f, Stream()), cudaSuccess); }

}  // namespace
