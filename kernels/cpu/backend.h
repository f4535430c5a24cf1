#ifndef KERNELS_CPU_BACKEND_H_
#define KERNELS_CPU_BACKEND_H_

#include "kernels/shared/backend.h"

namespace kernels::cpu {

struct Backend : KernelsBackend {
  // elementwise.cc
  void fill(Stream, Dtype, int64_t size, double value, void* out) const override;
  void scale(Stream, Dtype, int64_t size, double factor, void* out) const override;
  void copy(Stream, int64_t bytes, const void* x, void* out) const override;
  void add_stripes(Stream, Dtype, Stripes, const void* x, void* y) const override;
  // extremes.cc
  void elemwise_max(Stream, Dtype, int64_t size, const void* a, const void* b, void* out) const override;
  int64_t reduce_workspace(Dtype, int64_t) const override { return 0; }
  void reduce(Stream, Extreme, Dtype, int64_t size, const void* x, void* out, void*, int64_t) const override;
  bool may_hold_non_finite(Dtype, int64_t size, const void* x) const override;
  // gemm.cc
  void gemm(Stream, const Gemm&) const override;
  // unfold.cc
  void unfold(Stream, Dtype, const Window&, const void* tensor, Range columns, void* panel) const override;
  void scatter(Stream, Dtype, const Window&, const void* panel, Range columns, void* tensor) const override;
  // backend.cc
  const std::vector<ConvAlgorithm>& conv_algorithms() const override;
  PanelPolicy panel_policy(Dtype) const override;
  void for_each_lane(int64_t lanes, const std::function<void(int64_t)>& work) const override;
};

}  // namespace kernels::cpu

#endif  // KERNELS_CPU_BACKEND_H_
