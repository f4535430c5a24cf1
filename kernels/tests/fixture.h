// The back end under test, and tensors on its device.
#ifndef KERNELS_TESTS_FIXTURE_H_
#define KERNELS_TESTS_FIXTURE_H_

#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <string>

#include "devtest/device_test.h"
#include "kernels/kernels.h"

#define ASSERT_OK(call) ASSERT_EQ(call, KERNELS_OK) << kernels_last_error()

namespace kernels {

using Values = std::vector<double>;
using Sizes = std::vector<int64_t>;

inline KernelsContext context_under_test() {
#if DEVTEST_CUDA
  return {kernels_cuda(), devtest::stream()};
#else
  return {kernels_cpu(), nullptr};
#endif
}

// A floating-point format, by its definition: none of the library's conversions judges itself.
struct Format {
  const char* name;  // A dtype's name in a case's name is what --test_dtypes selects it by.
  int32_t dtype;
  int bytes, fraction_bits;

  int bias() const { return (1 << (8 * bytes - 2 - fraction_bits)) - 1; }

  double decode(uint64_t bits) const {
    const int exponent = bits >> fraction_bits & (2 * bias() + 1);
    const double fraction = std::ldexp(bits & ((uint64_t{1} << fraction_bits) - 1), -fraction_bits);
    const double magnitude = exponent == 2 * bias() + 1 ? (fraction ? NAN : INFINITY)
                             : exponent                 ? std::ldexp(1 + fraction, exponent - bias())
                                                        : std::ldexp(fraction, 1 - bias());
    return bits >> (8 * bytes - 1) & 1 ? -magnitude : magnitude;
  }

  // To nearest, ties to even.
  uint64_t encode(double value) const {
    const uint64_t sign = uint64_t{std::signbit(value)} << (8 * bytes - 1);
    const uint64_t infinity = (2 * uint64_t(bias()) + 1) << fraction_bits;
    if (!std::isfinite(value)) return sign | infinity | uint64_t{std::isnan(value)} << (fraction_bits - 1);
    const int exponent = std::max(value ? std::ilogb(value) : -bias(), 1 - bias());
    const uint64_t units = std::nearbyint(std::ldexp(std::fabs(value), fraction_bits - exponent));
    return sign | std::min(infinity, (uint64_t(exponent + bias() - 1) << fraction_bits) + units);
  }

  double round(double value) const { return decode(encode(value)); }
};

constexpr Format kFloat32{"float32", KERNELS_FLOAT32, 4, 23}, kFloat64{"float64", KERNELS_FLOAT64, 8, 52};
constexpr Format kFloat16{"float16", KERNELS_FLOAT16, 2, 10}, kBfloat16{"bfloat16", KERNELS_BFLOAT16, 2, 7};

inline void PrintTo(const Format& format, std::ostream* out) { *out << format.name; }
inline auto every_format() { return testing::Values(kFloat32, kFloat64, kFloat16, kBfloat16); }

inline int64_t size_of(const Sizes& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

inline Values generate(int64_t size, const std::function<double(int64_t)>& value_at) {
  Values values(size);
  for (int64_t i = 0; i < size; ++i) values[i] = value_at(i);
  return values;
}

// Every format holds these, and float32 the sums of their products, so results can be compared exactly.
inline Values small_integers(int64_t size) {
  return generate(size, [](int64_t) { return std::uniform_int_distribution(-4, 4)(devtest::rng()); });
}

// Starts `offset` elements past an aligned address, between guards. With no values, it is all NaN.
class Tensor {
 public:
  Tensor(Format format, const Sizes& shape, const Values& values = {}, int offset = 0)
      : format_(format), size_(size_of(shape)), start_(kGuard + offset * format.bytes), buffer_(bytes_for(values)) {
    tensor_ = {buffer_.data() + start_, format.dtype, static_cast<int32_t>(shape.size()), {}};
    std::copy(shape.begin(), shape.end(), tensor_.shape);
  }

  operator const KernelsTensor*() const { return &tensor_; }
  const KernelsTensor& get() const { return tensor_; }

  void check_guards() const {
    std::vector<uint8_t> guards = buffer_.read();
    guards.erase(guards.begin() + start_, guards.end() - kGuard);
    EXPECT_EQ(guards, std::vector<uint8_t>(guards.size(), 0xff)) << "written outside the tensor";
  }

  Values read() const {
    check_guards();
    const std::vector<uint8_t> bytes = buffer_.read();
    return generate(size_, [&](int64_t i) {
      uint64_t bits = 0;
      std::memcpy(&bits, &bytes[start_ + i * format_.bytes], format_.bytes);
      return format_.decode(bits);
    });
  }

  // Whether it holds `expected`, rounded to its format.
  testing::AssertionResult holds(const Values& expected) const {
    const Values actual = read();
    if (actual.size() != expected.size()) return testing::AssertionFailure() << "it has " << size_ << " elements";
    for (int64_t i = 0; i < size_; ++i) {
      const double wanted = format_.round(expected[i]);
      if (actual[i] != wanted && !(std::isnan(actual[i]) && std::isnan(wanted))) {
        return testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not " << wanted;
      }
    }
    return testing::AssertionSuccess();
  }
  testing::AssertionResult holds_only(double value) const { return holds(Values(size_, value)); }

 private:
  static constexpr int64_t kGuard = 256;

  std::vector<uint8_t> bytes_for(const Values& values) const {
    std::vector<uint8_t> bytes(start_ + size_ * format_.bytes + kGuard, 0xff);
    for (size_t i = 0; i < values.size(); ++i) {
      const uint64_t bits = format_.encode(values[i]);
      std::memcpy(&bytes[start_ + i * format_.bytes], &bits, format_.bytes);
    }
    return bytes;
  }

  Format format_;
  int64_t size_, start_;
  devtest::Buffer<uint8_t> buffer_;
  KernelsTensor tensor_;
};

}  // namespace kernels

#endif  // KERNELS_TESTS_FIXTURE_H_
