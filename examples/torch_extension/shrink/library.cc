#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include "shrink/kernel.h"

static at::Tensor shrink_cpu(const at::Tensor& input, double amount) {
  const at::Tensor x = input.contiguous(), out = at::empty_like(x);
  shrink_on_cpu(x.const_data_ptr<float>(), out.mutable_data_ptr<float>(), x.numel(), amount);
  return out;
}

TORCH_LIBRARY_FRAGMENT(shrink, m) { m.def("library(Tensor x, float amount) -> Tensor"); }
TORCH_LIBRARY_IMPL(shrink, CPU, m) { m.impl("library", shrink_cpu); }
