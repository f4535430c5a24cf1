#include <cmath>
#include <cub/device/device_reduce.cuh>
#include <tuple>

#include "kernels/cuda/device.cuh"

namespace kernels::cuda {
namespace {

// CUB loads vectors only of built-in types, so 16-bit floats go through it as integers.
template <class T>
using Carrier = std::conditional_t<sizeof(T) == 2, uint16_t, T>;

template <class T, class Pick>
struct OnCarriers {
  __device__ Carrier<T> operator()(Carrier<T> a, Carrier<T> b) const {
    return bit_cast<Carrier<T>>(Pick()(bit_cast<T>(a), bit_cast<T>(b)));
  }
};

// CUB's convention: with no workspace, it only sets `bytes`.
void cub_reduce(Stream stream, Extreme extreme, Dtype dtype, int64_t size, const void* x, void* out, void* workspace,
                size_t& bytes) {
  dispatch(dtype, [&](auto zero) {
    using T = decltype(zero);
    // Not DeviceReduce::Max, which drops NaN and starts from the lowest finite value.
    const auto run = [&](auto pick, float identity) {
      return cub::DeviceReduce::Reduce(workspace, bytes, static_cast<const Carrier<T>*>(x),
                                       static_cast<Carrier<T>*>(out), size, OnCarriers<T, decltype(pick)>(),
                                       bit_cast<Carrier<T>>(T(identity)), cuda_stream(stream));
    };
    check(extreme == Extreme::kMax ? run(Max(), -INFINITY) : run(Min(), INFINITY), "cub::DeviceReduce::Reduce");
  });
}

}  // namespace

int64_t Backend::reduce_workspace(Dtype dtype, int64_t size) const {
  // A reduction asks twice, and CUB's answer takes several calls to the driver.
  thread_local std::tuple<int, Dtype, int64_t> last_asked{-1, {}, 0};
  thread_local int64_t answer;
  const std::tuple asked{current_device(), dtype, size};
  if (asked == last_asked) return answer;
  size_t for_min = 0, for_max = 0;
  cub_reduce(nullptr, Extreme::kMin, dtype, size, nullptr, nullptr, nullptr, for_min);
  cub_reduce(nullptr, Extreme::kMax, dtype, size, nullptr, nullptr, nullptr, for_max);
  last_asked = asked;
  // Never 0, or the real call would get no workspace and be taken for a query.
  return answer = std::max({for_min, for_max, size_t{1}});
}

void Backend::reduce(Stream stream, Extreme extreme, Dtype dtype, int64_t size, const void* x, void* out,
                     void* workspace, int64_t workspace_bytes) const {
  size_t bytes = workspace_bytes;
  cub_reduce(stream, extreme, dtype, size, x, out, workspace, bytes);
}

}  // namespace kernels::cuda
