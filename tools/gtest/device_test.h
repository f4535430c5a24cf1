// What a cc_device_test's source can use beside googletest. It is compiled once for each device, with DEVTEST_CUDA
// defined as 0 or 1. See docs/kernels.md.
#ifndef DEVTEST_DEVICE_TEST_H_
#define DEVTEST_DEVICE_TEST_H_

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <type_traits>
#include <vector>

// Marks go at namespace scope. `test` is Suite or Suite.Name as written in the source, and covers all its variants.
#define DEVTEST_REQUIRES(test, requirement) DEVTEST_MARK_(test, "requires", requirement)
#define DEVTEST_ONLY_ON(test, device) DEVTEST_MARK_(test, "only_on", device)
#define DEVTEST_SLOW(test) DEVTEST_MARK_(test, "slow", "")

#define DEVTEST_JOIN_(a, b) a##b
#define DEVTEST_NAME_(counter) DEVTEST_JOIN_(devtest_mark_, counter)
#define DEVTEST_MARK_(test, kind, value) \
  __attribute__((unused)) static const bool DEVTEST_NAME_(__COUNTER__) = ::devtest::internal::mark(#test, kind, value)

namespace devtest {

// "cpu" or "cuda".
const char* device();

// On CUDA, the cudaStream_t to launch on. It does not wait for the default stream, so a launch that ignores it shows.
void* stream();

// Seeded anew for each case, from its name and the run's seed.
std::mt19937& rng();

namespace internal {

bool mark(const char* test, const char* kind, const char* value);

// Each device defines these. They throw std::runtime_error, which fails the case.
void* allocate(size_t bytes);
void release(void* data) noexcept;
void copy(void* to, const void* from, size_t bytes);
void synchronize();

}  // namespace internal

// An array in the device's memory, aligned to 256 bytes.
template <class T>
class Buffer {
  static_assert(!std::is_same<T, bool>::value, "std::vector<bool> is packed: use uint8_t");

 public:
  // Every bit is set, so a float that a kernel does not write is NaN.
  explicit Buffer(size_t size)
      : size_(size), data_(static_cast<T*>(internal::allocate(size * sizeof(T))), internal::release) {}
  explicit Buffer(const std::vector<T>& values) : Buffer(values.size()) {
    internal::copy(data(), values.data(), size_ * sizeof(T));
  }
  Buffer(std::initializer_list<T> values) : Buffer(std::vector<T>(values)) {}

  T* data() const { return data_.get(); }
  size_t size() const { return size_; }

  // The values, once the work on stream() is done.
  std::vector<T> read() const {
    std::vector<T> values(size_);
    internal::copy(values.data(), data(), size_ * sizeof(T));
    return values;
  }

 private:
  size_t size_;
  std::unique_ptr<T, void (*)(void*)> data_;
};

}  // namespace devtest

#endif  // DEVTEST_DEVICE_TEST_H_
