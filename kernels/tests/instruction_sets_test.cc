// The CPU's loops under each instruction set that this processor has: the other tests see only the best.
#include "kernels/cpu/simd/elements.h"
#include "kernels/cpu/simd/vectors.h"
#include "kernels/tests/convolution_case.h"

namespace kernels::cpu {
namespace {

class InstructionSets : public testing::TestWithParam<InstructionSet> {
 protected:
  void SetUp() override {
    if (GetParam() > best_) GTEST_SKIP() << "this processor lacks these instructions";
    instruction_set = GetParam();
  }
  void TearDown() override { instruction_set = best_; }

  const KernelsContext context = context_under_test();

 private:
  const InstructionSet best_ = instruction_set;
};

std::string name_of(const testing::TestParamInfo<InstructionSet>& info) {
  return std::array{"baseline", "avx2", "avx512", "avx512_bf16"}[info.index];
}

INSTANTIATE_TEST_SUITE_P(, InstructionSets,
                         testing::Values(InstructionSet::kBaseline, InstructionSet::kAvx2, InstructionSet::kAvx512,
                                         InstructionSet::kAvx512Bf16),
                         name_of);

bool same(double a, double b) { return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b); }

// Widens every value. Narrows it too, with the tie above it, and the floats on either side of that.
template <class T>
void check_conversions(Format format) {
  std::vector<T> every(1 << 16);
  for (size_t i = 0; i < every.size(); ++i) every[i] = static_cast<T>(i);
  std::vector<float> wide(every.size()), probes{1e38f, -3.4e38f, 1e-45f, 65520.f, 65519.99f};
  convert(every.data(), every.size(), wide.data());
  for (size_t i = 0; i < every.size(); ++i) {
    ASSERT_TRUE(same(wide[i], format.decode(i))) << "widening " << i;
    const float tie = (format.decode(i) + format.decode(i + 1)) / 2;
    probes.insert(probes.end(), {wide[i], tie, std::nextafter(tie, 0.f), std::nextafter(tie, 2 * tie)});
  }
  std::vector<T> narrow(probes.size());
  convert(probes.data(), probes.size(), narrow.data());
  for (size_t i = 0; i < probes.size(); ++i) {
    ASSERT_TRUE(same(format.decode(static_cast<uint16_t>(narrow[i])), format.round(probes[i]))) << probes[i];
  }
}

TEST_P(InstructionSets, Conversions) {
  check_conversions<Float16>(kFloat16);
  check_conversions<Bfloat16>(kBfloat16);
}

TEST_P(InstructionSets, Loops) {
  constexpr int64_t kSize = 1100;
  for (const Format format : {kFloat32, kFloat64, kFloat16, kBfloat16}) {
    Values left = small_integers(kSize);
    left[700] = 9;
    const Tensor a(format, {kSize}, left, 1), out(format, {kSize}), scalar(format, {});
    ASSERT_OK(kernels_fill(&context, out, -1));
    ASSERT_OK(kernels_elemwise_max(&context, a, out, out));
    ASSERT_OK(kernels_add_striped_batch(&context, a, out, 0, 12));
    EXPECT_TRUE(out.holds(generate(kSize, [&](int64_t i) { return std::max(left[i], -1.0) + 12 * left[i]; })));
    ASSERT_OK(kernels_reduce_max(&context, a, scalar, nullptr));
    EXPECT_TRUE(scalar.holds_only(9));
  }
}

TEST_P(InstructionSets, Convolutions) {
  for (const Format format : {kFloat32, kFloat64, kFloat16, kBfloat16}) {
    for (const char* algorithm : {"direct", "matmul"}) {
      for (int i = 0; i < 30; ++i) random_convolution().check(context, format, i % 3, algorithm);
    }
    // Tiles of every width, and the largest squares that are transposed.
    for (const int64_t filters : {21, 41, 61}) {
      const ConvolutionCase conv{{2, 17, 3, 7}, {filters, 17, 1, 2}, {1, 1}, {0, 1}, {1, 1}};
      for (const int direction : {0, 1, 2}) conv.check(context, format, direction, "direct");
    }
  }
}

// Sizes that end inside a tile, a pair of terms and a block of them.
TEST_P(InstructionSets, Bfloat16Gemm) {
  for (const auto& sizes : {std::array<int64_t, 3>{1, 1, 1}, {9, 33, 257}, {17, 15, 34}}) {
    const int64_t m = sizes[0], n = sizes[1], k = sizes[2];
    const Values left = small_integers(m * k), right = small_integers(k * n), old = small_integers(m * n);
    for (const int transposed : {0, 1, 2, 3}) {
      const bool trans_a = transposed & 1, trans_b = transposed & 2;
      const Tensor a(kBfloat16, trans_a ? Sizes{1, k, m} : Sizes{1, m, k}, left, 1);
      const Tensor b(kBfloat16, trans_b ? Sizes{1, n, k} : Sizes{1, k, n}, right, 1), c(kBfloat16, {1, m, n}, old, 1);
      ASSERT_OK(kernels_gemm_batched(&context, a, b, c, trans_a, trans_b, 0.5, -2));
      EXPECT_TRUE(c.holds(generate(m * n, [&](int64_t at) {
        const int64_t i = at / n, j = at % n;
        double sum = 0;
        for (int64_t t = 0; t < k; ++t)
          sum += left[trans_a ? t * m + i : i * k + t] * right[trans_b ? j * k + t : t * n + j];
        return 0.5 * sum - 2 * old[at];
      })));
    }
  }
}

}  // namespace
}  // namespace kernels::cpu
