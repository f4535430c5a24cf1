// What a device must provide. Arguments arrive checked and not empty, so a back end holds only its loops and calls.
#ifndef KERNELS_SHARED_BACKEND_H_
#define KERNELS_SHARED_BACKEND_H_

#include <functional>
#include <vector>

#include "kernels/shared/convolution/convolution.h"
#include "kernels/shared/convolution/window.h"
#include "kernels/shared/error.h"
#include "kernels/shared/gemm.h"

namespace kernels {

using Stream = void*;

enum class Extreme { kMin, kMax };

struct Stripes {
  int64_t size, stride, count;
};

// How a device likes the matmul convolution cut up.
struct PanelPolicy {
  Dtype dtype;          // Of the panels that are multiplied.
  int64_t bytes;        // The best size for one lane's panels,
  int64_t min_columns;  // unless that leaves them narrower than this.
  int64_t max_lanes;    // How many can ever be worked on at once,
  int64_t lanes;        // and how many now.
};

}  // namespace kernels

struct KernelsBackend {
  using Dtype = kernels::Dtype;
  using Stream = kernels::Stream;

  virtual void fill(Stream, Dtype, int64_t size, double value, void* out) const = 0;
  virtual void scale(Stream, Dtype, int64_t size, double factor, void* out) const = 0;
  virtual void copy(Stream, int64_t bytes, const void* x, void* out) const = 0;
  virtual void elemwise_max(Stream, Dtype, int64_t size, const void* a, const void* b, void* out) const = 0;
  virtual int64_t reduce_workspace(Dtype, int64_t size) const = 0;
  virtual void reduce(Stream, kernels::Extreme, Dtype, int64_t size, const void* x, void* out, void* workspace,
                      int64_t workspace_bytes) const = 0;
  virtual void add_stripes(Stream, Dtype, kernels::Stripes, const void* x, void* y) const = 0;
  virtual void gemm(Stream, const kernels::Gemm&) const = 0;

  // The heuristic takes the first that applies and suits.
  virtual const std::vector<kernels::ConvAlgorithm>& conv_algorithms() const = 0;

  // The steps of the matmul convolution. `unfold` writes the policy's dtype; `scatter` reads the accumulator's.
  virtual kernels::PanelPolicy panel_policy(Dtype) const = 0;
  virtual void unfold(Stream, Dtype, const kernels::Window&, const void* tensor, kernels::Range columns,
                      void* panel) const = 0;
  virtual void scatter(Stream, Dtype, const kernels::Window&, const void* panel, kernels::Range columns,
                       void* tensor) const = 0;
  // False only if an array has no infinity or NaN. A GPU does not look, since the host would have to wait for it.
  virtual bool may_hold_non_finite(Dtype, int64_t, const void*) const { return true; }
  virtual void for_each_lane(int64_t lanes, const std::function<void(int64_t)>& work) const {
    for (int64_t lane = 0; lane < lanes; ++lane) work(lane);
  }

 protected:
  ~KernelsBackend() = default;
};

namespace kernels {

inline const KernelsBackend& backend_of(const KernelsContext* context) {
  return not_null(not_null(context, "context").backend, "context's backend");
}

}  // namespace kernels

#endif  // KERNELS_SHARED_BACKEND_H_
