// Arithmetic on sizes, addresses and bits, on the host and the device.
#ifndef KERNELS_SHARED_ARITHMETIC_H_
#define KERNELS_SHARED_ARITHMETIC_H_

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <initializer_list>

#ifdef __CUDACC__
#define KERNELS_HOST_DEVICE __host__ __device__
#else
#define KERNELS_HOST_DEVICE
#endif

namespace kernels {

template <class To, class From>
KERNELS_HOST_DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

// For a >= 0 and b > 0.
KERNELS_HOST_DEVICE constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }
KERNELS_HOST_DEVICE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// How many threads, of `most`, so many multiply-adds repay.
inline int64_t threads_worth(double work, int64_t most) { return std::clamp<double>(work / (1 << 18), 1, most); }

inline int64_t misalignment(const void* pointer, int64_t alignment) {
  return reinterpret_cast<uintptr_t>(pointer) % alignment;
}

struct Range {
  int64_t begin, end;
  KERNELS_HOST_DEVICE int64_t size() const { return end - begin; }
  bool operator==(Range other) const { return begin == other.begin && end == other.end; }
};

// An array as `head` single elements, then `vectors` aligned vectors of `width` elements, then single ones again.
struct VectorSplit {
  int64_t size, head, vectors, width;

  KERNELS_HOST_DEVICE int64_t singles() const { return size - vectors * width; }
  KERNELS_HOST_DEVICE int64_t single(int64_t i) const { return i < head ? i : i + vectors * width; }
  KERNELS_HOST_DEVICE int64_t vector(int64_t i) const { return head + i * width; }
};

// The split that suits all of `arrays`. If they are not misaligned alike, it has no vectors.
inline VectorSplit split_into_vectors(std::initializer_list<const void*> arrays, int64_t size, int64_t element_bytes,
                                      int64_t vector_bytes) {
  const int64_t width = vector_bytes / element_bytes;
  const int64_t past = misalignment(*arrays.begin(), vector_bytes);
  const int64_t head = (vector_bytes - past) % vector_bytes / element_bytes;
  bool alike = true;
  for (const void* array : arrays) alike = alike && misalignment(array, vector_bytes) == past;
  if (!alike || head >= size) return {size, size, 0, width};
  return {size, head, (size - head) / width, width};
}

}  // namespace kernels

#endif  // KERNELS_SHARED_ARITHMETIC_H_
