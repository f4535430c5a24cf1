#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include "shrink/kernel.h"

using torch::stable::Tensor;

static Tensor shrink_cpu(const Tensor& input, double amount) {
  const Tensor x = torch::stable::contiguous(input), out = torch::stable::empty_like(x);
  shrink_on_cpu(x.const_data_ptr<float>(), out.mutable_data_ptr<float>(), x.numel(), amount);
  return out;
}

STABLE_TORCH_LIBRARY_FRAGMENT(shrink, m) { m.def("stable(Tensor x, float amount) -> Tensor"); }
STABLE_TORCH_LIBRARY_IMPL(shrink, CPU, m) { m.impl("stable", TORCH_BOX(&shrink_cpu)); }
