// Memory-bound kernels. Each moves 16 bytes at a time where its arrays' alignment allows.
#include "kernels/cuda/device.cuh"

namespace kernels::cuda {
namespace {

constexpr int kVectorBytes = 16;

template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth) Vector {
  T values[kWidth];
};

template <int kWidth, class T>
__device__ Vector<T, kWidth> load(const T* from) {
  return *reinterpret_cast<const Vector<T, kWidth>*>(from);
}

// Calls `f(j)` for each element of a vector, and stores the results.
template <int kWidth, class T, class F>
__device__ void store(T* to, F f) {
  Vector<T, kWidth> vector;
#pragma unroll
  for (int j = 0; j < kWidth; ++j) vector.values[j] = f(j);
  *reinterpret_cast<Vector<T, kWidth>*>(to) = vector;
}

// Each operation has `apply<kWidth>(i)`, which computes kWidth elements from index i on.
template <class T>
struct Fill {
  T value;
  T* out;

  template <int kWidth>
  __device__ void apply(int64_t i) const {
    store<kWidth>(out + i, [&](int) { return value; });
  }
};

template <class T>
struct Scale {
  Accumulator<T> factor;
  T* out;

  template <int kWidth>
  __device__ void apply(int64_t i) const {
    const auto old = load<kWidth>(out + i);
    store<kWidth>(out + i, [&](int j) { return T(factor * Accumulator<T>(old.values[j])); });
  }
};

template <class T>
struct ElemwiseMax {
  const T *a, *b;
  T* out;

  template <int kWidth>
  __device__ void apply(int64_t i) const {
    const auto left = load<kWidth>(a + i), right = load<kWidth>(b + i);
    store<kWidth>(out + i, [&](int j) { return Max()(left.values[j], right.values[j]); });
  }
};

template <class T>
struct AddStripes {
  Stripes stripes;
  const T* x;
  T* out;

  template <int kWidth>
  __device__ void apply(int64_t i) const {
    Accumulator<T> sums[kWidth];
    const auto old = load<kWidth>(out + i);
#pragma unroll
    for (int j = 0; j < kWidth; ++j) sums[j] = Accumulator<T>(old.values[j]);
#pragma unroll 4
    for (int64_t stripe = 0; stripe < stripes.count; ++stripe) {
      const auto terms = load<kWidth>(x + stripe * stripes.stride + i);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) sums[j] += Accumulator<T>(terms.values[j]);
    }
    store<kWidth>(out + i, [&](int j) { return T(sums[j]); });
  }
};

template <int kWidth, class Operation>
__global__ void __launch_bounds__(kBlockThreads) apply_kernel(VectorSplit split, Operation operation) {
  for (int64_t i = first_item(); i < split.vectors; i += item_step()) {
    operation.template apply<kWidth>(split.vector(i));
  }
  for (int64_t i = first_item(); i < split.singles(); i += item_step()) {
    operation.template apply<1>(split.single(i));
  }
}

// `arrays` are the starts of all that the operation reads and writes.
template <template <class> class Operation, class T>
void launch(Stream stream, int64_t size, std::initializer_list<const void*> arrays, Operation<T> operation) {
  const VectorSplit split = split_into_vectors(arrays, size, sizeof(T), kVectorBytes);
  const unsigned blocks = blocks_for(std::max(split.vectors, split.singles()));
  apply_kernel<kVectorBytes / sizeof(T)><<<blocks, kBlockThreads, 0, cuda_stream(stream)>>>(split, operation);
  CUDA_KERNEL_LAUNCH_CHECK();
}

}  // namespace

void Backend::fill(Stream stream, Dtype dtype, int64_t size, double value, void* out) const {
  dispatch(dtype, [&](auto zero) {
    using T = decltype(zero);
    launch(stream, size, {out}, Fill<T>{T(static_cast<Accumulator<T>>(value)), static_cast<T*>(out)});
  });
}

void Backend::scale(Stream stream, Dtype dtype, int64_t size, double factor, void* out) const {
  dispatch(dtype, [&](auto zero) {
    using T = decltype(zero);
    launch(stream, size, {out}, Scale<T>{static_cast<Accumulator<T>>(factor), static_cast<T*>(out)});
  });
}

void Backend::copy(Stream stream, int64_t bytes, const void* x, void* out) const {
  check(cudaMemcpyAsync(out, x, bytes, cudaMemcpyDeviceToDevice, cuda_stream(stream)), "cudaMemcpyAsync");
}

void Backend::elemwise_max(Stream stream, Dtype dtype, int64_t size, const void* a, const void* b, void* out) const {
  dispatch(dtype, [&](auto zero) {
    using T = decltype(zero);
    launch(stream, size, {a, b, out},
           ElemwiseMax<T>{static_cast<const T*>(a), static_cast<const T*>(b), static_cast<T*>(out)});
  });
}

void Backend::add_stripes(Stream stream, Dtype dtype, Stripes stripes, const void* x, void* y) const {
  dispatch(dtype, [&](auto zero) {
    using T = decltype(zero);
    const T* first = static_cast<const T*>(x);
    // If the second stripe is aligned like the first, all are.
    const T* second = stripes.count > 1 ? first + stripes.stride : first;
    launch(stream, stripes.size, {first, second, y}, AddStripes<T>{stripes, first, static_cast<T*>(y)});
  });
}

}  // namespace kernels::cuda
